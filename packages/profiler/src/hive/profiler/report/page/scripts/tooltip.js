// The one tooltip, for the charts and the timeline.
import { element } from "./format.js";

const tooltip = document.getElementById("tooltip");

export function showTooltip({ clientX, clientY }, title, lines) {
  tooltip.replaceChildren(element("b", title), ...lines.map((line) => element("div", line)));
  tooltip.hidden = false;
  // At the right edge it would wrap to what room is left there.
  tooltip.style.left = "0";
  const { width, height } = tooltip.getBoundingClientRect();
  const left = Math.min(clientX + 14, document.documentElement.clientWidth - width - 6);
  const fitsBelow = clientY + 18 + height < innerHeight;
  tooltip.style.left = `${Math.max(left, 0)}px`;
  tooltip.style.top = `${fitsBelow ? clientY + 18 : clientY - height - 10}px`;
}

export function hideTooltip() {
  tooltip.hidden = true;
}

export function watchTips() {
  const follow = (event) => {
    const { tip, more } = event.target.closest("[data-tip]")?.dataset ?? {};
    if (tip !== undefined) showTooltip(event, tip, [more]);
    else if (event.target.id !== "boxes") hideTooltip();
  };
  document.body.addEventListener("pointermove", follow);
  document.body.addEventListener("pointerdown", follow);
  addEventListener("scroll", hideTooltip, { capture: true });
}
