// The form for a new booking, and for changing one.
import { DAY, HOUR, now } from "../time/clock.js";
import { formatDuration, formatTime } from "../time/format.js";
import { MomentInput } from "../time/durations.js";
import { fill, h } from "../ui/dom.js";
import { attempt, choices, field, form, input, pair, submitButton } from "../ui/forms.js";
import { button, notice, problem, simulatedBadge } from "../ui/components.js";
import { gpuNumber, plural } from "../format.js";
import { explainConflicts } from "./conflicts.js";
import { describeHolds, newConflictsOf } from "./drafts.js";
import { loadEntries } from "./entries.js";

/** A start up to this long ago means now, so that a form may be left open for a while. */
const LATENESS = HOUR;
const EXTENSIONS = [HOUR, 4 * HOUR, DAY];

export class Editor {
  #title = input("title", { placeholder: "What is it for?" });
  #description = input("description");
  #reason = input("reason");
  #start = new MomentInput("start", null, { required: true });
  #end = new MomentInput("end", null, { required: true });
  #gpus;
  #total = h("span.muted");
  #verdict = h("div.verdict");

  /**
   * `old` is the draft of the booking as it is, if there is one, and `extra` are more buttons.
   * `onchange` is told each new draft and whether it clashes. A `warning` goes above the fields.
   * With `forAnother`, it asks for a reason that the holder is told.
   */
  constructor(draft, { old, fleet, extra, warning, forAnother, onchange, onsave }) {
    const running = old?.start <= now();
    const nodes = fleet.filter((node) => draft.gpus.some((gpu) => gpu.node_id === node.id));
    const offered = running ? old.gpus : nodes.flatMap((node) => node.gpus);
    Object.assign(this, { draft, old, nodes, offered, onchange });
    this.#gpus = gpuChoices(offered);
    this.#title.value = draft.title ?? "";
    this.#description.value = draft.description ?? "";
    this.#reason.value = draft.reason ?? "";
    this.#start.element.disabled = running;
    this.submit = submitButton(old ? "Save" : "Book");
    this.element = form(
      [warning, this.#fields(forAnother)],
      [extra, this.submit],
      () => this.#save(onsave),
    );
    this.#gpus.addEventListener("change", () => this.#read());
    for (const { element } of [this.#start, this.#end]) {
      element.addEventListener("change", () => this.#read(element === this.#start.element));
    }
    this.#adopt({});
  }

  get reason() {
    return this.#reason.value.trim() || null;
  }

  #fields(forAnother) {
    const extend = (by) =>
      button(`+${formatDuration(by)}`, () => this.#adopt({ end: this.draft.end + by }), "small");
    return [
      field("Title", this.#title),
      this.#gpus,
      pair(field("From", this.#start.element), field("Until", this.#end.element)),
      h("div.row.spread", this.#total, h("div.row", EXTENSIONS.map(extend))),
      this.old?.early.length > 0 && h("p.muted", `Ends early: ${describeHolds(this.old.early)}.`),
      forAnother && field("Reason", this.#reason, "The holder gets a notice of the change."),
      h(
        "details",
        { open: Boolean(this.draft.description) },
        h("summary", "More"),
        field("Description", this.#description),
      ),
      this.#verdict,
    ];
  }

  /** A new start takes the end along. */
  #read(startMoved) {
    const ids = new FormData(this.element).getAll("gpu");
    try {
      const start = this.#start.moment;
      const end = startMoved ? start + this.draft.end - this.draft.start : this.#end.moment;
      if (start === null || end === null) throw new RangeError("Give a start and an end.");
      this.#adopt({ gpus: this.offered.filter((gpu) => ids.includes(gpu.id)), start, end });
    } catch (error) {
      this.#judge(problem(error));
    }
  }

  #adopt(changes) {
    const draft = (this.draft = { ...this.draft, ...changes });
    this.#start.moment = draft.start;
    this.#end.moment = draft.end;
    for (const box of this.#gpus.querySelectorAll("input")) {
      box.checked = draft.gpus.some((gpu) => gpu.id === box.value);
    }
    const length = Math.max(draft.end - draft.start, 0);
    fill(this.#total, `${plural(draft.gpus.length, "GPU")} for ${formatDuration(length)}`);
    const fault = faultOf(draft, this.old);
    this.#judge(fault && notice("warn", fault));
    this.onchange(draft, false);
    if (!fault) this.#check(draft);
  }

  /** Asks anew, as the draft may reach beyond the grid. Should that fail, saving will tell. */
  async #check(draft) {
    const ahead = { start: Math.max(draft.start, now()), end: draft.end };
    const entries = await loadEntries(this.nodes, ahead).catch(() => []);
    const conflicts = newConflictsOf(draft, this.old, entries);
    if (draft !== this.draft || !conflicts.length || !this.element.isConnected) return;
    this.#judge(explainConflicts(draft, conflicts, (better) => this.#improve(better)));
    this.onchange(draft, true);
  }

  #improve(better) {
    attempt(this.element, async () => {
      this.#adopt(await better());
      this.submit.focus();
    });
  }

  #judge(objection) {
    fill(this.#verdict, objection);
    this.submit.disabled = Boolean(objection);
  }

  async #save(onsave) {
    const { draft } = this;
    try {
      await onsave({
        ...draft,
        title: this.#title.value.trim(),
        description: this.#description.value.trim(),
        reason: this.reason,
      });
    } catch (error) {
      if (error.fitsAt) {
        const later = () => ({ start: error.fitsAt, end: error.fitsAt + draft.end - draft.start });
        fill(
          this.#verdict,
          button(`Start at ${formatTime(error.fitsAt)} instead`, () => this.#improve(later)),
        );
      }
      throw error;
    }
  }
}

function gpuChoices(offered) {
  function ofNode([node, gpus]) {
    const legend = [`GPUs of ${node} `, simulatedBadge(gpus.some((gpu) => gpu.simulated))];
    return choices(legend, "gpu", gpus.map((gpu) => [gpu.id, gpuNumber(gpu)]), []);
  }
  return h("div.gpu-choices", [...Map.groupBy(offered, (gpu) => gpu.node)].map(ofNode));
}

function faultOf({ gpus, start, end }, old) {
  if (!gpus.length) return "Choose at least one GPU.";
  if (end <= start) return "It must end after it starts.";
  if (end <= now()) return "That time has passed.";
  const isPast = start !== old?.start && start < now() - LATENESS;
  return isPast ? "It cannot start in the past." : null;
}
