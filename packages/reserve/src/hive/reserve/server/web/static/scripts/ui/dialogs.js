// Modal dialogs.
import { h } from "./dom.js";
import { form, submitButton } from "./forms.js";
import { iconButton } from "./icons.js";
import { button } from "./components.js";

export function openDialog(title, ...content) {
  const header = h("header", h("h2", title), iconButton("close", "Close", () => dialog.close()));
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    header,
    content,
  );
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector("input, textarea, select, .actions button, .copyable button")?.focus();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/** It closes once `onsubmit` has succeeded, unless that returns false. Resolves to whether it did. */
export function formDialog({ title, content, action, look, dismissal = "Cancel", onsubmit }) {
  const actions = [button(dismissal, () => dialog.close()), submitButton(action, look)];
  async function submit(data) {
    if ((await onsubmit?.(data)) !== false) dialog.close("done");
  }
  const dialog = openDialog(title, form(content, actions, submit));
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "done"));
  });
}

/** Ask before something is destroyed. */
export function confirmDialog(title, content, action, onsubmit) {
  return formDialog({ title, content, action, look: "danger", dismissal: "Back", onsubmit });
}
