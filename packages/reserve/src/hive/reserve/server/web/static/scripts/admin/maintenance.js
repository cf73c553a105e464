// The admin tab for maintenance: periods in which some GPUs cannot be booked.
import { getAll, send } from "../api.js";
import { link } from "../router.js";
import { isoOrNull } from "../time/clock.js";
import { formatPeriod } from "../time/format.js";
import { MomentInput } from "../ui/moment-input.js";
import { confirmDialog, formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { checkbox, field, fieldRow, input, textOf } from "../ui/forms.js";
import { liveView } from "../ui/live.js";
import { button, emptyState } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";
import { confirmCancellations } from "./cancellation-dialog.js";
import { describeHardware, hardwareEditor, loadHardware } from "./gpu-selector.js";

/** @import { Booking, FleetNode, MaintenanceImpact, RequestBody } from "../api-types.ts" */
/** @import { Action } from "../types.ts" */
/** @import { Columns } from "../ui/tables.js" */

/**
 * Build the tab that lists, plans and ends maintenance.
 *
 * @param {AbortSignal} signal
 */
export function maintenanceTab(signal) {
  const load = () => Promise.all([getAll("maintenance"), loadHardware()]);
  /** @type {(work: Action) => Action} */
  const thenRefresh = (work) => async () => {
    await work();
    await content.refresh();
  };
  /** @param {[MaintenanceImpact[], { fleet: FleetNode[] }]} data */
  function render([impacts, { fleet }]) {
    /** @type {Columns<MaintenanceImpact>} */
    const columns = {
      GPUs: ({ maintenance }) => h("b", describeHardware(maintenance.hardware, fleet)),
      When: ({ maintenance }) => formatPeriod(maintenance.start, maintenance.end),
      Reason: ({ maintenance }) => maintenance.reason,
      "Bookings hit": ({ hits }) => (hits.length ? h("div.row", hits.map(bookingLink)) : null),
      "": ({ maintenance: { id }, version }) =>
        rowButton("End", `maintenance ${id}`, thenRefresh(() => endMaintenance(id, version))),
    };
    return h(
      "section.card",
      h(
        "header.row.spread",
        h("p.muted", "GPUs in maintenance cannot be booked."),
        button("Plan maintenance", thenRefresh(() => planMaintenance(fleet)), "primary"),
      ),
      impacts.length
        ? table("Maintenance", impacts, columns)
        : emptyState("No maintenance", h("p", "None is under way or planned.")),
    );
  }
  const content = liveView({ load, render, signal });
  return content.element;
}

/** @param {Booking} booking */
function bookingLink({ id, user }) {
  return h("a", { href: link(["calendar"], { booking: id }) }, `${id} (${user})`);
}

/** @param {FleetNode[]} fleet */
function planMaintenance(fleet) {
  const hardware = hardwareEditor(null, fleet);
  const [start, end] = [new MomentInput("start"), new MomentInput("end")];
  const content = [
    hardware.field,
    fieldRow(
      field("From", start.element, "If this is empty, it starts now."),
      field("Until", end.element, "If this is empty, it lasts until an admin ends it."),
    ),
    field("Reason", input("reason"), "Everyone sees it in the calendar."),
    checkbox("cancel", "Cancel the booked time that overlaps it (you confirm the list first)"),
  ];
  /** @param {FormData} data */
  const onsubmit = async (data) =>
    createMaintenance({
      hardware: await hardware.read(),
      start: isoOrNull(start.moment),
      end: isoOrNull(end.moment),
      reason: textOf(data, "reason"),
      cancel: data.has("cancel"),
    });
  return formDialog({ title: "Plan maintenance", content, action: "Save", onsubmit });
}

/**
 * Create maintenance, asking first if it would cancel booked time.
 *
 * @param {RequestBody<"POST", "maintenance">} request
 * @param {number[]} [agreed] The ids of the bookings that the admin has agreed to cut.
 * @returns {Promise<boolean>}
 */
async function createMaintenance(request, agreed = []) {
  const { applied, hits, cuts } = await send("POST", "maintenance", { ...request, agreed });
  return applied ||
    (await confirmCancellations(hits, cuts, "The maintenance overlaps:") &&
      createMaintenance(request, hits.map(({ id }) => id)));
}

/**
 * @param {number} id
 * @param {number} version
 */
function endMaintenance(id, version) {
  const content = h("p", "Its GPUs can then be booked again.");
  return confirmDialog(
    "End this maintenance?",
    content,
    "End it",
    () =>
      send("DELETE", "maintenance/{maintenance_id}", undefined, { maintenance_id: id, version }),
  );
}
