// The form for a new job.
import { getAll, send } from "../api.js";
import { describeDraft, draftOf } from "../calendar/drafts.js";
import { loadFleet, modelOptions } from "../fleet.js";
import { go } from "../router.js";
import { iso } from "../time/clock.js";
import { MomentInput, parseSeconds } from "../time/durations.js";
import { formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import {
  checkbox,
  countInput,
  exactInput,
  field,
  input,
  numberOf,
  pair,
  select,
  textOf,
} from "../ui/forms.js";
import { problem } from "../ui/components.js";

const TITLE = "Submit a job";

/** `inside` is the number of the booking to offer first. */
export function submitJob(inside) {
  Promise.all([loadFleet(), getAll("bookings")]).then(
    ([fleet, bookings]) => ask(fleet, bookings, inside),
    (error) => openDialog(TITLE, problem(error)),
  );
}

function ask(fleet, bookings, inside) {
  const start = new MomentInput("start");
  const places = bookings.map((
    one,
  ) => [one.id, `In booking ${one.id}: ${describeDraft(draftOf(one))}`]);
  const where = select("inside", [["", "On the first GPUs that are free"], ...places], inside, {
    onchange: adapt,
  });
  const needs = h("fieldset.stack", needFields(fleet));
  const placement = h("fieldset.stack", placementFields(start));
  function adapt() {
    for (const group of [needs, placement]) group.hidden = group.disabled = Boolean(where.value);
  }
  adapt();
  const content = [
    field(
      "Command",
      code("command", { required: true, placeholder: "python train.py" }),
      "A shell line.",
    ),
    field("Folder", exactInput("cwd", { placeholder: "~" }), "On the node."),
    field("Title", input("title"), "Everyone sees it. Only you and the admins see the command."),
    field("Run it", where),
    needs,
    h("details", h("summary", "More"), h("div.stack", workFields(), placement)),
  ];
  async function onsubmit(data) {
    const { items } = await send("POST", "jobs", submissionOf(data, start));
    go(items.length > 1 ? ["jobs"] : ["jobs", items[0].id], { whose: items.length > 1 && "mine" });
  }
  formDialog({ title: TITLE, content, action: "Submit", onsubmit });
}

function code(name, attributes) {
  return h("textarea", {
    name,
    rows: 2,
    spellcheck: "false",
    autocapitalize: "none",
    ...attributes,
  });
}

function needFields(fleet) {
  return pair(
    field("GPUs", countInput("count", 1, { required: true })),
    field("For at most", exactInput("duration", { value: "4h", required: true })),
    field("Model", select("model", modelOptions(fleet))),
  );
}

function workFields() {
  return [
    field(
      "Setup",
      exactInput("setup", { placeholder: "conda activate x" }),
      "Runs first, in the same shell.",
    ),
    field("Variables", code("env", { placeholder: "NAME=value" }), "One on each line."),
    field(
      "Sweep",
      code("each", { placeholder: "lr=0.1,0.01\nseed=0..9" }),
      "One name on each line. There is a job for each combination, with its values for {name}.",
    ),
  ];
}

function placementFields(start) {
  return [
    pair(
      field("Only on", exactInput("on", { placeholder: "gpu[01-04] or @label" })),
      field("Nodes", countInput("nodes", 1), "That many GPUs on each."),
    ),
    field("Start at", start.element, "Books the GPUs for then. Leave it empty to queue."),
    checkbox("preemptible", "Preemptible: it may use gaps, and is stopped when they end"),
  ];
}

function submissionOf(data, start) {
  const inside = numberOf(data, "inside");
  const common = {
    work: {
      command: textOf(data, "command") ?? "",
      cwd: textOf(data, "cwd"),
      setup: textOf(data, "setup"),
      env: Object.fromEntries(assignments(data.get("env"))),
    },
    each: linesOf(data.get("each")),
    title: textOf(data, "title"),
  };
  if (inside) return { ...common, inside, count: null };
  return {
    ...common,
    count: numberOf(data, "count"),
    nodes: numberOf(data, "nodes") ?? 1,
    duration: parseSeconds(data.get("duration")),
    start: iso(start.moment),
    model: textOf(data, "model"),
    on: [textOf(data, "on")].filter(Boolean),
    preemptible: data.has("preemptible"),
  };
}

function linesOf(text) {
  return text.split(/\r?\n/).filter((line) => line.trim());
}

function assignments(text) {
  return linesOf(text).map((line) => {
    const [name, ...value] = line.split("=");
    if (!value.length) throw new RangeError(`“${line}” has no value. Write it as NAME=value.`);
    return [name.trim(), value.join("=")];
  });
}
