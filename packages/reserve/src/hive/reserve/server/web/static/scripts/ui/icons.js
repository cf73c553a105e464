// Line icons, drawn on a grid of 20 by 20.
import { h, svg } from "./dom.js";

/** @import { Action } from "../types.ts" */

/**
 * The name of an icon.
 *
 * @typedef {keyof typeof PATHS} IconName
 */

/** @type {(x: number, y: number, r: number) => string} */
const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  account: `${circle(10, 7, 3)}M4 17c1-5.5 11-5.5 12 0`,
  admin: `M3 6h7m4 0h3M3 14h3m4 0h7${circle(12, 6, 2)}${circle(8, 14, 2)}`,
  calendar: "M3 5h14v12H3zM3 9h14M7 3v3M13 3v3",
  close: "M5 5l10 10M15 5L5 15",
  jobs: "M4 6l4 4-4 4M10 15h6",
  next: "M8 5l5 5-5 5",
  nodes: "M3 4h14v5H3zM3 11h14v5H3zM6 6.5h1M6 13.5h1",
  plus: "M10 4v12M4 10h12",
  previous: "M12 5l-5 5 5 5",
  search: `${circle(9, 9, 5)}M13 13l4 4`,
  theme: `${circle(10, 10, 7)}M10 3v14M12 4v12M14 5v10`,
  usage: "M4 17v-6M10 17V3M16 17V7",
};

/**
 * Build a decorative icon, which screen readers skip.
 *
 * @param {IconName} name
 */
export function icon(name) {
  const path = svg("path", { d: PATHS[name] });
  return svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, path);
}

/**
 * Build a button that shows only an icon. The label is its tooltip and accessible name.
 *
 * @param {IconName} name
 * @param {string} label
 * @param {Action} onclick
 */
export function iconButton(name, label, onclick) {
  const attributes = { type: "button", "aria-label": label, title: label, onclick };
  return h("button.quiet.square", attributes, icon(name));
}
