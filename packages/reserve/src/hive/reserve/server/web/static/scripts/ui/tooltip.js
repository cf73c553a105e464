// The one tooltip, for the calendar and the charts.
import { fill, h } from "./dom.js";

const GAP = 14;

export const tooltip = h("div.tooltip", { hidden: true, "aria-hidden": "true" });

export function showTooltip({ clientX, clientY }, title, ...lines) {
  fill(tooltip, h("b", title), lines.filter(Boolean).map((line) => h("div", line))).hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const x = clientX + GAP + width < innerWidth ? clientX + GAP : clientX - GAP - width;
  const y = clientY + GAP + height < innerHeight ? clientY + GAP : clientY - GAP - height;
  tooltip.style.translate = `${Math.max(x, 0)}px ${Math.max(y, 0)}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}
