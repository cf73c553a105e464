// The card that opens beside the selection. It is not modal, so the grid stays usable.
import { fill, h } from "../ui/dom.js";
import { iconButton } from "../ui/icons.js";

/** @import { Action, Child } from "../types.ts" */

const GAP = 10;

/** A card that positions itself beside a rectangle, and closes on Escape. */
export class Panel {
  #anchor = new DOMRect();

  /** @param {{ ondismiss: Action, signal: AbortSignal }} options */
  constructor({ ondismiss, signal }) {
    this.ondismiss = ondismiss;
    this.element = h("section.panel", { role: "dialog", tabindex: -1, hidden: true });
    const observer = new ResizeObserver(() => this.isOpen && this.#place());
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
    addEventListener("keydown", (event) => {
      const isOnTop = this.isOpen && !document.querySelector("dialog[open]");
      if (event.key === "Escape" && isOnTop) ondismiss();
    }, { signal });
  }

  /** Whether the panel is showing. */
  get isOpen() {
    return !this.element.hidden;
  }

  /**
   * Show the panel beside `anchor`, and move the focus into it.
   *
   * @param {string} title
   * @param {Child} content
   * @param {DOMRect} anchor
   */
  open(title, content, anchor) {
    const header = h("header", h("h2", title), iconButton("close", "Close", this.ondismiss));
    Object.assign(fill(this.element, header, content), { hidden: false, ariaLabel: title });
    this.#anchor = anchor;
    this.#place();
    // On a phone, a focused field would bring up the keyboard over half of the panel.
    const field = matchMedia("(pointer: fine)").matches && this.element.querySelector("input");
    (field || this.element).focus();
  }

  /** Hide and empty the panel. */
  close() {
    fill(this.element).hidden = true;
  }

  #place() {
    const { offsetWidth: width, offsetHeight: height } = this.element;
    const { left, right, top } = this.#anchor;
    const x = [right + GAP, left - GAP - width].find((at) => at > 0 && at + width < innerWidth);
    const y = Math.max(Math.min(top, innerHeight - height - GAP), GAP);
    this.element.style.setProperty("--x", `${x ?? innerWidth - width - GAP}px`);
    this.element.style.setProperty("--y", `${y}px`);
  }
}
