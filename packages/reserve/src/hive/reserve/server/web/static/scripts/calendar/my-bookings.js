// The strip above the grid that lists the user's own bookings.
import { get } from "../api.js";
import { formatPeriod } from "../time/format.js";
import { h } from "../ui/dom.js";
import { liveView } from "../ui/live.js";
import { foldGpus } from "../format.js";
import { draftOf } from "./drafts.js";

/** @import { BookingDraft } from "./drafts.js" */

/**
 * A booking in the strip.
 *
 * @typedef {BookingDraft & { active: boolean }} Chip
 */

const MAX_SHOWN = 50;

/**
 * Build the strip of the user's bookings.
 *
 * @param {(id: number) => void} onopen Called when the user clicks one.
 * @param {AbortSignal} signal
 */
export function myBookings(onopen, signal) {
  async function load() {
    const { items, next } = await get("bookings", { limit: MAX_SHOWN });
    const drafts = items.map((booking) => ({
      ...draftOf(booking),
      active: booking.state === "active",
    }));
    return { drafts: drafts.sort((a, b) => a.start - b.start), more: Boolean(next) };
  }
  /** @param {Chip} chip */
  const chip = ({ booking, title, gpus, start, end, active }) =>
    h(
      "button.chip",
      { "data-key": booking, onclick: () => onopen(booking) },
      active && h("i.dot.good", { title: "Active now" }),
      h("b.clipped", title ?? foldGpus(gpus)),
      formatPeriod(start, end),
    );
  /** @param {{ drafts: Chip[], more: boolean }} data */
  function render({ drafts, more }) {
    return h(
      "div.my-bookings",
      { role: "group", "aria-label": "My bookings" },
      h("span.muted", drafts.length ? "Yours" : "You have nothing booked."),
      drafts.map(chip),
      more && h("span.muted", "and more"),
    );
  }
  return liveView({ load, render, signal });
}
