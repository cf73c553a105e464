// The viewer's own bookings, in a strip above the grid.
import { get } from "../api.js";
import { formatPeriod } from "../time/format.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { foldGpus } from "../format.js";
import { draftOf } from "./drafts.js";

const MOST_SHOWN = 50;

export function myBookings(onopen, signal) {
  async function load() {
    const { items, next } = await get("bookings", { limit: MOST_SHOWN });
    const drafts = items.map((one) => ({ ...draftOf(one), active: one.state === "active" }));
    return { drafts: drafts.sort((a, b) => a.start - b.start), more: Boolean(next) };
  }
  const chip = ({ booking, title, gpus, start, end, active }) =>
    h(
      "button.chip",
      { "data-key": booking, onclick: () => onopen(booking) },
      active && h("i.dot.good", { title: "Active now" }),
      h("b.clipped", title ?? foldGpus(gpus)),
      formatPeriod(start, end),
    );
  function render({ drafts, more }) {
    return h(
      "div.mine-strip",
      { role: "group", "aria-label": "My bookings" },
      h("span.muted", drafts.length ? "Yours" : "You have nothing booked."),
      drafts.map(chip),
      more && h("span.muted", "and more"),
    );
  }
  return live({ load, render, signal });
}
