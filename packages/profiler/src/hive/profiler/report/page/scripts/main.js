// Starts the report's scripts. Everything but the timeline can be read without them.
import { byId } from "./format.js";
import { unpack } from "./tracks.js";
import { watchTables } from "./tables.js";
import { Timeline } from "./timeline.js";
import { watchTooltips } from "./tooltip.js";

/**
 * Make a click on a step's column or an op's name show it in the timeline.
 *
 * @param {Timeline} timeline
 */
function linkToTimeline(timeline) {
  for (const column of document.querySelectorAll("[data-step]")) {
    if (!(column instanceof HTMLElement || column instanceof SVGElement)) continue;
    column.addEventListener("click", () => {
      const { step, rank, us } = column.dataset;
      timeline.steps.showNamed(step, rank, Math.round(Number(us) * 1000));
      timeline.scrollIntoView();
    });
  }
  for (const name of document.querySelectorAll(".name button")) {
    name.addEventListener("click", () => {
      timeline.search.set(`"${name.textContent}"`);
      timeline.search.advance(1);
      timeline.scrollIntoView();
    });
  }
}

/** @param {HTMLElement} packed */
async function startTimeline(packed) {
  const status = byId("timeline-status", HTMLElement);
  if (!("DecompressionStream" in window)) {
    status.textContent = "The timeline needs a browser from 2023 or later.";
    return;
  }
  status.textContent = "Unpacking…";
  const data = await unpack(packed.textContent);
  status.hidden = true;
  byId("viewer", HTMLElement).hidden = false;
  linkToTimeline(new Timeline(data));
}

watchTooltips();
watchTables();
const packed = document.getElementById("timeline-data");
if (packed) startTimeline(packed);
