// The admin tab for the audit log, newest entry first.
import { get } from "../api.js";
import { formatTime } from "../time/format.js";
import { h } from "../ui/dom.js";
import { exactInput } from "../ui/forms.js";
import { liveView } from "../ui/live.js";
import { button, emptyState } from "../ui/components.js";
import { table } from "../ui/tables.js";

/** @import { ResponseBody } from "../api-types.ts" */
/** @import { Action } from "../types.ts" */

const PAGE_SIZE = 50;
const UTC_TIME = /\b\d{4}-\d\d-\d\dT[\d:.]+Z/g;

/**
 * Format a UTC time in the local zone. Text that only looks like a time is left alone.
 *
 * @param {string} time
 */
function toLocalTime(time) {
  return Number.isNaN(Date.parse(time)) ? time : formatTime(time);
}

/**
 * Build the tab that filters and pages through the audit log.
 *
 * @param {AbortSignal} signal
 */
export function auditTab(signal) {
  /**
   * The cursors of the pages that lead to the current one.
   *
   * @type {string[]}
   */
  let cursors = [];
  /** @type {(next: string[]) => Action} */
  const goToPage = (next) => () => {
    cursors = next;
    content.refresh();
  };
  /** @type {(label: string, placeholder: string) => HTMLInputElement} */
  const filter = (label, placeholder) =>
    exactInput(label, {
      type: "search",
      "aria-label": label,
      placeholder,
      onchange: goToPage([]),
      onsearch: goToPage([]),
    });
  const [actor, subject] = [
    filter("By", "By whom"),
    filter("Subject", "About, such as booking:12"),
  ];
  const load = () =>
    get("audit", {
      actor: actor.value.trim() || null,
      subject: subject.value.trim() || null,
      limit: PAGE_SIZE,
      cursor: cursors.at(-1),
    });
  /** @param {ResponseBody<"GET", "audit">} page */
  function render({ items, next }) {
    if (!items.length) {
      return emptyState(
        "No entry matches",
        h("p", "A filter must be a whole name, such as ann or user:ann."),
      );
    }
    return [
      table("Audit log", items, {
        When: (entry) => h("span.nowrap", formatTime(entry.at)),
        Who: (entry) => entry.user,
        What: (entry) => h("span.nowrap", `${entry.action} `, h("b", entry.subject)),
        Details: (entry) => entry.detail.replace(UTC_TIME, toLocalTime) || null,
      }),
      h(
        "div.row",
        cursors.length > 0 && button("Newer", goToPage(cursors.slice(0, -1))),
        next && button("Older", goToPage([...cursors, next])),
      ),
    ];
  }
  const content = liveView({ load, render, signal });
  return h("section.card", h("div.row.filters", actor, subject), content.element);
}
