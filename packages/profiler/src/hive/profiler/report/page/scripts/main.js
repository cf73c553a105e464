// Brings the page to life. All but the timeline can be read without it.
import { unpack } from "./tracks.js";
import { watchTables } from "./tables.js";
import { Timeline } from "./timeline.js";
import { watchTips } from "./tooltip.js";

function linkTo(timeline) {
  for (const column of document.querySelectorAll("[data-step]")) {
    column.addEventListener("click", () => {
      const { step, rank, us } = column.dataset;
      timeline.steps.showNamed(step, rank, Math.round(us * 1000));
      timeline.bringIntoSight();
    });
  }
  for (const name of document.querySelectorAll(".name button")) {
    name.addEventListener("click", () => {
      timeline.search.set(`"${name.textContent}"`);
      timeline.search.advance(1);
      timeline.bringIntoSight();
    });
  }
}

async function startTimeline(packed) {
  const status = document.getElementById("timeline-status");
  if (!("DecompressionStream" in window)) {
    status.textContent = "The timeline needs a browser from 2023 or later.";
    return;
  }
  status.textContent = "Unpacking…";
  const data = await unpack(packed.textContent);
  status.hidden = true;
  document.getElementById("viewer").hidden = false;
  linkTo(new Timeline(data));
}

watchTips();
watchTables();
const packed = document.getElementById("timeline-data");
if (packed) startTimeline(packed);
