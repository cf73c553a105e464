// The audit log, newest first.
import { get } from "../api.js";
import { formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { exactInput } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { button, empty } from "../ui/components.js";
import { table } from "../ui/tables.js";

const AT_ONCE = 50;
const UTC_TIME = /\b\d{4}-\d\d-\d\dT[\d:.]+Z/g;

/** A title may hold what only looks like a time. */
function inOwnZone(time) {
  return Number.isNaN(Date.parse(time)) ? time : formatTime(time);
}

export function auditTab(signal) {
  /** Those of the pages that lead to the one shown. */
  let cursors = [];
  const turnTo = (next) => () => {
    cursors = next;
    content.refresh();
  };
  const filter = (label, placeholder) =>
    exactInput(label, {
      type: "search",
      "aria-label": label,
      placeholder,
      onchange: turnTo([]),
      onsearch: turnTo([]),
    });
  const [actor, subject] = [
    filter("By", "By whom"),
    filter("Subject", "About, such as booking:12"),
  ];
  const load = () =>
    get("audit", {
      actor: actor.value.trim() || null,
      subject: subject.value.trim() || null,
      limit: AT_ONCE,
      cursor: cursors.at(-1),
    });
  function render({ items, next }) {
    if (!items.length) {
      return empty(
        "No entry matches",
        h("p", "A filter must be a whole name, such as ann or user:ann."),
      );
    }
    return [
      table("Audit log", items, {
        When: (entry) => h("span.unbroken", formatTime(entry.at)),
        Who: (entry) => entry.user,
        What: (entry) => h("span.unbroken", `${entry.action} `, h("b", entry.subject)),
        Details: (entry) => entry.detail.replace(UTC_TIME, inOwnZone) || null,
      }),
      h(
        "div.row",
        cursors.length > 0 && button("Newer", turnTo(cursors.slice(0, -1))),
        next && button("Older", turnTo([...cursors, next])),
      ),
    ];
  }
  const content = live({ load, render, signal });
  return h("section.card", h("div.row.filters", actor, subject), content.element);
}
