// Asking before a change takes time from bookings.
import { describeHolds } from "../calendar/drafts.js";
import { confirmDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { plural } from "../format.js";

/** Resolves to whether the admin agrees. `cuts` says what each of the bookings loses. */
export function agreeToCut(bookings, cuts, why) {
  function item({ id, user, title }) {
    const { lost } = cuts.find((cut) => cut.booking === id);
    return h("li", h("b", user), title && ` (${title})`, `: ${describeHolds(lost)}`);
  }
  const content = [
    h("p", why),
    h("ul", bookings.map(item)),
    h("p.muted", "They keep the rest, and their holders get a notice."),
  ];
  const count = plural(bookings.length, "booking");
  return confirmDialog(`Cancel this time of ${count}?`, content, "Cancel this time");
}
