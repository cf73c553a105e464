// Maintenance: times in which some GPUs cannot be booked.
import { getAll, send } from "../api.js";
import { link } from "../router.js";
import { iso } from "../time/clock.js";
import { formatPeriod } from "../time/format.js";
import { MomentInput } from "../time/durations.js";
import { confirmDialog, formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { checkbox, field, input, pair, textOf } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { button, empty } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";
import { agreeToCut } from "./cancellation-dialog.js";
import { describeHardware, hardwareEditor, loadHardware } from "./gpu-selector.js";

export function maintenanceTab(signal) {
  const load = () => Promise.all([getAll("maintenance"), loadHardware()]);
  const after = (work) => async () => {
    await work();
    await content.refresh();
  };
  function render([blockages, { fleet }]) {
    const columns = {
      GPUs: ({ maintenance }) => h("b", describeHardware(maintenance.hardware, fleet)),
      When: ({ maintenance }) => formatPeriod(maintenance.start, maintenance.end),
      Reason: ({ maintenance }) => maintenance.reason,
      "Bookings hit": ({ hits }) => (hits.length ? h("div.row", hits.map(hit)) : null),
      "": ({ maintenance: { id }, version }) =>
        rowButton("End", `maintenance ${id}`, after(() => end(id, version))),
    };
    return h(
      "section.card",
      h(
        "header.row.spread",
        h("p.muted", "GPUs in maintenance cannot be booked."),
        button("Plan maintenance", after(() => plan(fleet)), "primary"),
      ),
      blockages.length
        ? table("Maintenance", blockages, columns)
        : empty("No maintenance", h("p", "None is under way or planned.")),
    );
  }
  const content = live({ load, render, signal });
  return content.element;
}

function hit({ id, user }) {
  return h("a", { href: link(["calendar"], { booking: id }) }, `${id} (${user})`);
}

function plan(fleet) {
  const hardware = hardwareEditor(null, fleet);
  const [start, end] = [new MomentInput("start"), new MomentInput("end")];
  const content = [
    hardware.field,
    pair(
      field("From", start.element, "Empty for now."),
      field("Until", end.element, "Empty until it is ended."),
    ),
    field("Reason", input("reason"), "Everyone sees it in the calendar."),
    checkbox("cancel", "Cancel the booked time that overlaps it, after showing it"),
  ];
  const onsubmit = async (data) =>
    block({
      hardware: await hardware.read(),
      start: iso(start.moment),
      end: iso(end.moment),
      reason: textOf(data, "reason"),
      cancel: data.has("cancel"),
    });
  return formDialog({ title: "Plan maintenance", content, action: "Save", onsubmit });
}

async function block(wanted, agreed = []) {
  const { applied, hits, cuts } = await send("POST", "maintenance", { ...wanted, agreed });
  return applied ||
    (await agreeToCut(hits, cuts, "The maintenance overlaps:") &&
      block(wanted, hits.map(({ id }) => id)));
}

function end(id, version) {
  const content = h("p", "Its GPUs can then be booked again.");
  return confirmDialog(
    "End this maintenance?",
    content,
    "End it",
    () => send("DELETE", `maintenance/${id}`, undefined, { version }),
  );
}
