// Small components that all pages share.
import { h } from "./dom.js";
import { toast } from "./toasts.js";
import { asError, isNumber } from "../values.js";

/** @import { Action, Child, Maybe, Tone } from "../types.ts" */

/**
 * Build a page's heading, with buttons beside it.
 *
 * @param {Child} title
 * @param {...Child} actions
 */
export function heading(title, ...actions) {
  return h("header.heading", h("h1", title), h("div.row", actions));
}

/**
 * Build a card with a title.
 *
 * @param {Child} title
 * @param {...Child} content
 */
export function card(title, ...content) {
  return h("section.card", h("h2", title), content);
}

/**
 * Build a small label, coloured if it has a tone.
 *
 * @param {string} text
 * @param {Tone | null} [tone]
 */
export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

/**
 * Build the badge that marks simulated GPUs, or return null for real ones.
 *
 * @param {boolean | null} simulated
 */
export function simulatedBadge(simulated) {
  return simulated ? h("span.badge.simulated", "simulated") : null;
}

/**
 * Build a message box. Screen readers announce a bad one as an alert.
 *
 * @param {Tone | null} tone
 * @param {...Child} content
 */
export function notice(tone, ...content) {
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, content);
}

/**
 * Build the message that stands in for a list or page with nothing to show.
 *
 * @param {string} title
 * @param {...Child} advice
 */
export function emptyState(title, ...advice) {
  return h("div.empty", h("h2", title), advice);
}

/**
 * Build a button that does not submit its form.
 *
 * @param {string} label
 * @param {Action} onclick
 * @param {string} [variant] A CSS class, such as "primary".
 */
export function button(label, onclick, variant) {
  return h("button", { type: "button", class: variant, "data-key": `${label}`, onclick }, label);
}

/**
 * Split a text so that the parts in backticks are shown as code.
 *
 * @param {string} text
 */
export function withInlineCode(text) {
  return text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));
}

/**
 * Build a message box with an error's message and remedy.
 *
 * @param {unknown} error
 */
export function errorNotice(error) {
  const { message, remedy } = asError(error);
  return notice("bad", h("p", withInlineCode(message), " ", withInlineCode(remedy ?? "")));
}

/**
 * Build a list of labelled values, leaving out the labels that have no value.
 *
 * @param {Record<string, Child>} pairs
 */
export function factList(pairs) {
  const present = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h("dl.facts", present.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

/**
 * Build a row of buttons of which one is pressed.
 *
 * @template T
 * @param {string} label
 * @param {[T, string][]} options The value and the label of each button.
 * @param {T | null} chosen
 * @param {(value: T) => unknown} onchoose
 */
export function segmentedControl(label, options, chosen, onchoose) {
  const buttons = options.map(([value, text]) => button(text, () => choose(value)));
  /** @param {T | null} value */
  function mark(value) {
    buttons.forEach((element, n) => (element.ariaPressed = String(options[n][0] === value)));
  }
  /** @param {T} value */
  function choose(value) {
    mark(value);
    onchoose(value);
  }
  mark(chosen);
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

/**
 * Build a bar that shows `used` out of `total`. It is empty if either is unknown.
 *
 * @param {Maybe<number>} used
 * @param {Maybe<number>} total
 * @param {string} text
 */
export function meter(used, total, text) {
  const isKnown = isNumber(used) && isNumber(total) && total > 0;
  const bar = isKnown && h("span", { style: { width: `${Math.min(used / total, 1) * 100}%` } });
  return h("span.meter", h("span.meter-track", { "aria-hidden": "true" }, bar), text);
}

/**
 * Build a line of code with a button that copies it.
 *
 * @param {string} text
 */
export function copyable(text) {
  const code = h("code", text);
  async function copy() {
    getSelection()?.selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      toast("The text is selected. Copy it with your keyboard."); // Plain HTTP has no clipboard.
    }
  }
  return h("div.copyable", code, button("Copy", copy));
}

/**
 * Build a large figure with a caption.
 *
 * @param {string} figure
 * @param {...Child} caption
 */
export function tile(figure, ...caption) {
  return h("div.tile", h("b", figure), h("span", caption));
}
