// The form that submits a new job.
import { getAll, send } from "../api.js";
import { describeDraft, draftOf } from "../calendar/drafts.js";
import { loadFleet, modelOptions } from "../fleet.js";
import { navigate } from "../router.js";
import { isoOrNull } from "../time/clock.js";
import { isoDuration, parseSeconds } from "../time/durations.js";
import { MomentInput } from "../ui/moment-input.js";
import { formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import {
  checkbox,
  countInput,
  exactInput,
  field,
  fieldRow,
  input,
  numberOf,
  rawTextOf,
  select,
  textOf,
} from "../ui/forms.js";
import { errorNotice } from "../ui/components.js";

/** @import { Booking, FleetNode, JobRequest } from "../api-types.ts" */
/** @import { Attributes } from "../types.ts" */

const TITLE = "Submit a job";

/**
 * Open the form for a new job.
 *
 * @param {number} [inside] The id of a booking to run it in, which is selected at first.
 */
export function submitJob(inside) {
  Promise.all([loadFleet(), getAll("bookings")]).then(
    ([fleet, bookings]) => openForm(fleet, bookings, inside),
    (error) => openDialog(TITLE, errorNotice(error)),
  );
}

/**
 * @param {FleetNode[]} fleet
 * @param {Booking[]} bookings
 * @param {number | undefined} inside
 */
function openForm(fleet, bookings, inside) {
  const start = new MomentInput("start");
  /** @type {[number, string][]} */
  const bookingOptions = bookings.map((
    booking,
  ) => [booking.id, `In booking ${booking.id}: ${describeDraft(draftOf(booking))}`]);
  const where = select(
    "inside",
    [["", "On the first GPUs that are free"], ...bookingOptions],
    inside,
    {
      onchange: toggleFields,
    },
  );
  const resources = h("fieldset.stack", resourceFields(fleet));
  const placement = h("fieldset.stack", placementFields(start));
  function toggleFields() {
    for (const group of [resources, placement]) {
      group.hidden = group.disabled = Boolean(where.value);
    }
  }
  toggleFields();
  const content = [
    field(
      "Command",
      codeArea("command", { required: true, placeholder: "python train.py" }),
      "A shell runs this command line.",
    ),
    field("Folder", exactInput("cwd", { placeholder: "~" }), "The working folder on the node."),
    field("Title", input("title"), "Everyone sees it. Only you and the admins see the command."),
    field("Run it", where),
    resources,
    h("details", h("summary", "More"), h("div.stack", commandFields(), placement)),
  ];
  /** @param {FormData} data */
  async function onsubmit(data) {
    const { items } = await send("POST", "jobs", requestOf(data, start));
    navigate(items.length > 1 ? ["jobs"] : ["jobs", items[0].id], {
      whose: items.length > 1 && "mine",
    });
  }
  formDialog({ title: TITLE, content, action: "Submit", onsubmit });
}

/**
 * @param {string} name
 * @param {Attributes} attributes
 */
function codeArea(name, attributes) {
  return h("textarea", {
    name,
    rows: 2,
    spellcheck: "false",
    autocapitalize: "none",
    ...attributes,
  });
}

/** @param {FleetNode[]} fleet */
function resourceFields(fleet) {
  return fieldRow(
    field("GPUs", countInput("count", 1, { required: true })),
    field("For at most", exactInput("duration", { value: "4h", required: true })),
    field("Model", select("model", modelOptions(fleet))),
  );
}

function commandFields() {
  return [
    field(
      "Setup",
      exactInput("setup", { placeholder: "conda activate x" }),
      "This runs before the command, in the same shell.",
    ),
    field(
      "Variables",
      codeArea("env", { placeholder: "NAME=value" }),
      "Put one variable on each line.",
    ),
    field(
      "Sweep",
      codeArea("each", { placeholder: "lr=0.1,0.01\nseed=0..9" }),
      "Put one name on each line. Each combination of values becomes a job, with {name} replaced by its value.",
    ),
  ];
}

/** @param {MomentInput} start */
function placementFields(start) {
  return [
    fieldRow(
      field("Only on", exactInput("on", { placeholder: "gpu[01-04] or @label" })),
      field("Nodes", countInput("nodes", 1), "The job gets that many GPUs on each node."),
    ),
    field(
      "Start at",
      start.element,
      "The GPUs are booked for this time. If it is empty, the job joins the queue.",
    ),
    checkbox(
      "preemptible",
      "Preemptible: the job may run between bookings, and is stopped when the next one starts",
    ),
  ];
}

/**
 * @param {FormData} data
 * @param {MomentInput} start
 * @returns {JobRequest}
 */
function requestOf(data, start) {
  const inside = numberOf(data, "inside");
  const selector = textOf(data, "on");
  /** @type {Omit<JobRequest, "count">} */
  const common = {
    work: {
      command: textOf(data, "command") ?? "",
      cwd: textOf(data, "cwd"),
      setup: textOf(data, "setup"),
      env: Object.fromEntries(parseVariables(rawTextOf(data, "env"))),
    },
    each: linesOf(rawTextOf(data, "each")),
    title: textOf(data, "title"),
  };
  if (inside) return { ...common, inside, count: null };
  return {
    ...common,
    count: numberOf(data, "count"),
    nodes: numberOf(data, "nodes") ?? 1,
    duration: isoDuration(parseSeconds(rawTextOf(data, "duration"))),
    start: isoOrNull(start.moment),
    model: textOf(data, "model"),
    on: selector ? [selector] : [],
    preemptible: data.has("preemptible"),
  };
}

/** @param {string} text */
function linesOf(text) {
  return text.split(/\r?\n/).filter((line) => line.trim());
}

/**
 * @param {string} text
 * @returns {[name: string, value: string][]}
 */
function parseVariables(text) {
  return linesOf(text).map((line) => {
    const [name, ...value] = line.split("=");
    if (!value.length) throw new RangeError(`“${line}” has no value. Write it as NAME=value.`);
    return [name.trim(), value.join("=")];
  });
}
