// Small pieces that every page uses.
import { h } from "./dom.js";
import { toast } from "./popups.js";

export function heading(title, ...actions) {
  return h("header.heading", h("h1", title), h("div.row", actions));
}

export function card(title, ...content) {
  return h("section.card", h("h2", title), content);
}

/** The tone is one of good, busy, warn and bad, or none. */
export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

export function simulatedBadge(simulated) {
  return simulated ? h("span.badge.simulated", "simulated") : null;
}

export function notice(tone, ...content) {
  return h("div.notice", { class: tone, role: tone === "bad" ? "alert" : "status" }, content);
}

export function empty(title, ...advice) {
  return h("div.empty", h("h2", title), advice);
}

export function button(label, onclick, look) {
  return h("button", { type: "button", class: look, "data-key": `${label}`, onclick }, label);
}

/** Shows `code` in backticks as code. */
export function prose(text) {
  return text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));
}

export function problem(error) {
  return notice("bad", h("p", prose(error.message), " ", prose(error.remedy ?? "")));
}

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h("dl.facts", known.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

/** Buttons of which one is pressed. `options` is pairs of a value and a label. */
export function segments(label, options, chosen, onchoose) {
  const buttons = options.map(([value, text]) => button(text, () => choose(value)));
  const mark = (value) => buttons.forEach((one, n) => (one.ariaPressed = options[n][0] === value));
  function choose(value) {
    mark(value);
    onchoose(value);
  }
  mark(chosen);
  return h("div.segments", { role: "group", "aria-label": label }, buttons);
}

export function meter(used, total, text) {
  const known = Number.isFinite(used) && total > 0;
  const bar = known && h("span", { style: { width: `${Math.min(used / total, 1) * 100}%` } });
  return h("span.meter", h("span.meter-track", { "aria-hidden": "true" }, bar), text);
}

export function copyable(text) {
  const code = h("code", text);
  async function copy() {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      toast("It is selected: copy it with your keyboard."); // Plain HTTP has no clipboard.
    }
  }
  return h("div.copyable", code, button("Copy", copy));
}

export function tile(figure, ...caption) {
  return h("div.tile", h("b", figure), h("span", caption));
}
