// Brief word of what has just been done.
import { fill, h } from "./dom.js";

const SHOWN_MS = 8000;

export const toasts = h("div.toasts", { role: "status" });

/** `action` is a `label` and what to `run`, such as a way back. */
export function toast(text, action) {
  const onclick = () => {
    shown.remove();
    action.run();
  };
  const shown = h("div.toast", text, action && h("button", { onclick }, action.label));
  fill(toasts, shown);
  setTimeout(() => shown.remove(), SHOWN_MS);
}
