// The tooltip that the calendar and the charts share.
import { fill, h } from "./dom.js";

/** @import { Child } from "../types.ts" */

const GAP = 14;

/** The tooltip's element. */
export const tooltip = h("div.tooltip", { hidden: true, "aria-hidden": "true" });

/**
 * Show the tooltip beside the pointer, on the side where it fits.
 *
 * @param {MouseEvent} event
 * @param {Child} title
 * @param {...Child} lines
 */
export function showTooltip({ clientX, clientY }, title, ...lines) {
  fill(tooltip, h("b", title), lines.filter(Boolean).map((line) => h("div", line))).hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const x = clientX + GAP + width < innerWidth ? clientX + GAP : clientX - GAP - width;
  const y = clientY + GAP + height < innerHeight ? clientY + GAP : clientY - GAP - height;
  tooltip.style.translate = `${Math.max(x, 0)}px ${Math.max(y, 0)}px`;
}

/** Hide the tooltip until it is next shown. */
export function hideTooltip() {
  tooltip.hidden = true;
}
