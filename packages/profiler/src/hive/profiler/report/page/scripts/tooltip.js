// The tooltip that the charts and the timeline share.
import { byId, textElement } from "./format.js";

const tooltip = byId("tooltip", HTMLElement);

/**
 * Show the tooltip beside the pointer, within the window.
 *
 * @param {MouseEvent} event
 * @param {string} title
 * @param {string[]} lines
 */
export function showTooltip({ clientX, clientY }, title, lines) {
  tooltip.replaceChildren(
    textElement("b", title),
    ...lines.map((line) => textElement("div", line)),
  );
  tooltip.hidden = false;
  // Measure it at the left edge, since near the right edge its text would wrap.
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const left = Math.min(clientX + 14, document.documentElement.clientWidth - width - 6);
  const fitsBelow = clientY + 18 + height < innerHeight;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${fitsBelow ? clientY + 18 : clientY - height - 10}px`;
}

/** Hide the tooltip until it is next shown. */
export function hideTooltip() {
  tooltip.hidden = true;
}

/** Show the tooltip of any element with a `data-tip` attribute while the pointer is on it. */
export function watchTooltips() {
  /** @param {PointerEvent} event */
  const follow = (event) => {
    if (!(event.target instanceof Element)) return;
    const owner = event.target.closest("[data-tip]");
    const tip = owner?.getAttribute("data-tip");
    if (typeof tip === "string") showTooltip(event, tip, [owner?.getAttribute("data-more") ?? ""]);
    else if (event.target.id !== "boxes") hideTooltip();
  };
  document.body.addEventListener("pointermove", follow);
  document.body.addEventListener("pointerdown", follow);
  addEventListener("scroll", hideTooltip, { capture: true });
}
