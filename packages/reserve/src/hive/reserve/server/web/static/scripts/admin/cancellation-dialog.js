// Asks an admin to confirm a change that cancels booked time.
import { describeHolds } from "../calendar/drafts.js";
import { confirmDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { plural } from "../format.js";
import { required } from "../values.js";

/** @import { Booking, Cut } from "../api-types.ts" */

/**
 * List the time that each booking would lose, and resolve to whether the admin agrees.
 *
 * @param {Booking[]} bookings
 * @param {Cut[]} cuts
 * @param {string} explanation
 */
export function confirmCancellations(bookings, cuts, explanation) {
  /** @param {Booking} booking */
  function item({ id, user, title }) {
    const { lost } = required(cuts.find((cut) => cut.booking === id));
    const holds = lost.map((gpu) => ({ gpu, start: gpu.start, end: gpu.end, cancelled: false }));
    return h("li", h("b", user), title && ` (${title})`, `: ${describeHolds(holds)}`);
  }
  const content = [
    h("p", explanation),
    h("ul", bookings.map(item)),
    h("p.muted", "The bookings keep the rest of their time, and their holders get a notice."),
  ];
  const count = plural(bookings.length, "booking");
  return confirmDialog(`Cancel this time of ${count}?`, content, "Cancel this time");
}
