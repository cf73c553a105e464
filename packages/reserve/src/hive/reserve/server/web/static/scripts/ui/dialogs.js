// Opens and closes modal dialogs.
import { h } from "./dom.js";
import { form, submitButton } from "./forms.js";
import { iconButton } from "./icons.js";
import { button } from "./components.js";

/** @import { Child } from "../types.ts" */

/**
 * Handles a submitted form. Returning false keeps its dialog open.
 *
 * @typedef {(data: FormData) => unknown} SubmitHandler
 */

/**
 * Open a dialog with a title and a close button.
 *
 * @param {string} title
 * @param {...Child} content
 * @returns {HTMLDialogElement}
 */
export function openDialog(title, ...content) {
  const header = h("header", h("h2", title), iconButton("close", "Close", () => dialog.close()));
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    header,
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  const firstControl = dialog.querySelector(
    "input, textarea, select, .actions button, .copyable button",
  );
  if (firstControl instanceof HTMLElement) firstControl.focus();
  return dialog;
}

/** Close every open dialog. */
export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Open a dialog with a form, which closes once `onsubmit` has succeeded.
 *
 * @param {object} options
 * @param {string} options.title
 * @param {Child} options.content
 * @param {string} options.action The label of the submit button.
 * @param {string} [options.variant] The CSS class of the submit button.
 * @param {string} [options.cancelLabel]
 * @param {SubmitHandler} [options.onsubmit]
 * @returns {Promise<boolean>} Whether the form was submitted, as opposed to cancelled.
 */
export function formDialog({ title, content, action, variant, cancelLabel = "Cancel", onsubmit }) {
  const actions = [button(cancelLabel, () => dialog.close()), submitButton(action, variant)];
  /** @param {FormData} data */
  async function submit(data) {
    if ((await onsubmit?.(data)) !== false) dialog.close("done");
  }
  const dialog = openDialog(title, form(content, actions, submit));
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "done"));
  });
}

/**
 * Ask the user to confirm a destructive action, and resolve to whether they did.
 *
 * @param {string} title
 * @param {Child} content
 * @param {string} action The label of the button that confirms.
 * @param {SubmitHandler} [onsubmit]
 */
export function confirmDialog(title, content, action, onsubmit) {
  return formDialog({ title, content, action, variant: "danger", cancelLabel: "Back", onsubmit });
}
