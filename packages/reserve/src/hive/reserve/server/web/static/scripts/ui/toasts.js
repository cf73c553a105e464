// Toasts: short messages that confirm an action and then disappear.
import { fill, h } from "./dom.js";

/** @import { Action } from "../types.ts" */

/**
 * A button in a toast, such as Undo.
 *
 * @typedef {{ label: string, run: Action }} ToastAction
 */

const SHOWN_MS = 8000;

/** The container in which toasts appear. */
export const toasts = h("div.toasts", { role: "status" });

/**
 * Show a message for a few seconds, in place of the previous one.
 *
 * @param {string} text
 * @param {ToastAction} [action]
 */
export function toast(text, action) {
  const onclick = () => {
    shown.remove();
    action?.run();
  };
  const shown = h("div.toast", text, action && h("button", { onclick }, action.label));
  fill(toasts, shown);
  setTimeout(() => shown.remove(), SHOWN_MS);
}
