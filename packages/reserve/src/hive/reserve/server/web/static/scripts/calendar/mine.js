// The viewer's own bookings, in a strip above the grid.
import { getAll } from "../api.js";
import { formatPeriod } from "../time/format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { foldGpus } from "../ui/words.js";
import { draftOf } from "./drafts.js";

const MOST_SHOWN = 20;

export function myBookings(onopen, signal) {
  async function load() {
    const page = await getAll("bookings");
    const drafts = page.map((one) => ({ ...draftOf(one), active: one.state === "active" }));
    return drafts.sort((a, b) => a.start - b.start);
  }
  const chip = ({ booking, title, gpus, start, end, active }) =>
    h(
      "button.chip",
      { "data-key": booking, onclick: () => onopen(booking) },
      active && h("i.dot.good", { title: "Active now" }),
      h("b.clipped", title ?? foldGpus(gpus)),
      formatPeriod(start, end),
    );
  function render(drafts) {
    const more = drafts.length - MOST_SHOWN;
    return h(
      "div.mine-strip",
      { role: "group", "aria-label": "My bookings" },
      h("span.muted", drafts.length ? "Yours" : "You have nothing booked."),
      drafts.slice(0, MOST_SHOWN).map(chip),
      more > 0 && h("span.muted", `and ${more} more`),
    );
  }
  return live({ load, render, signal });
}
