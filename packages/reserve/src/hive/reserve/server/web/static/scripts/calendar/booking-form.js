// The form that creates a booking or changes one.
import { ApiError } from "../api.js";
import { DAY, HOUR, now } from "../time/clock.js";
import { formatDuration, formatTime } from "../time/format.js";
import { MomentInput } from "../ui/moment-input.js";
import { fill, h } from "../ui/dom.js";
import {
  checkboxGroup,
  field,
  fieldRow,
  form,
  input,
  runInForm,
  submitButton,
} from "../ui/forms.js";
import { button, errorNotice, notice, simulatedBadge } from "../ui/components.js";
import { gpuNumber, plural } from "../format.js";
import { explainConflicts } from "./conflicts.js";
import { describeHolds, newConflictsOf } from "./drafts.js";
import { loadEntries } from "./entries.js";

/** @import { FleetNode, Gpu } from "../api-types.ts" */
/** @import { Child } from "../types.ts" */
/** @import { BookingDraft, Draft } from "./drafts.js" */

/**
 * How a booking form is set up.
 *
 * @typedef {object} BookingFormOptions
 * @property {FleetNode[]} fleet
 * @property {BookingDraft} [old] The booking as it is now, if the form changes one.
 * @property {Child} [extraButtons]
 * @property {Child} [warning] Shown above the fields.
 * @property {boolean} [asksReason] Whether to ask for a reason, which the holder is told.
 * @property {(draft: Draft, hasConflict: boolean) => void} onchange
 * @property {(draft: Draft) => unknown} onsave
 */

/**
 * Returns the changes that make a draft fit.
 *
 * @typedef {() => Partial<Draft> | Promise<Partial<Draft>>} DraftFix
 */

/** A start up to this long ago means now, so that the form can be left open for a while. */
const START_TOLERANCE = HOUR;
const EXTENSIONS = [HOUR, 4 * HOUR, DAY];

/** A form that edits a draft, checks it as it changes, and offers ways around conflicts. */
export class BookingForm {
  #title = input("title", { placeholder: "What is it for?" });
  #description = input("description");
  #reason = input("reason");
  #start = new MomentInput("start", null, { required: true });
  #end = new MomentInput("end", null, { required: true });
  #gpus;
  #total = h("span.muted");
  #validation = h("div.validation");

  /**
   * @param {Draft} draft
   * @param {BookingFormOptions} options
   */
  constructor(draft, { old, fleet, extraButtons, warning, asksReason, onchange, onsave }) {
    const isActive = old !== undefined && old.start <= now();
    const nodes = fleet.filter((node) => draft.gpus.some((gpu) => gpu.node_id === node.id));
    const offered = isActive ? old.gpus : nodes.flatMap((node) => node.gpus);
    this.draft = draft;
    this.old = old;
    this.nodes = nodes;
    this.offered = offered;
    this.onchange = onchange;
    this.#gpus = gpuChoices(offered);
    this.#title.value = draft.title ?? "";
    this.#description.value = draft.description ?? "";
    this.#reason.value = draft.reason ?? "";
    this.#start.element.disabled = isActive;
    this.submit = submitButton(old ? "Save" : "Book");
    this.element = form(
      [warning, this.#fields(asksReason)],
      [extraButtons, this.submit],
      () => this.#save(onsave),
    );
    this.#gpus.addEventListener("change", () => this.#read(false));
    for (const { element } of [this.#start, this.#end]) {
      element.addEventListener("change", () => this.#read(element === this.#start.element));
    }
    this.#update({});
  }

  /** The reason that an admin typed for changing another user's booking, or null. */
  get reason() {
    return this.#reason.value.trim() || null;
  }

  /** @param {boolean | undefined} asksReason */
  #fields(asksReason) {
    /** @param {number} length */
    const extend = (length) =>
      button(
        `+${formatDuration(length)}`,
        () => this.#update({ end: this.draft.end + length }),
        "small",
      );
    return [
      field("Title", this.#title),
      this.#gpus,
      fieldRow(field("From", this.#start.element), field("Until", this.#end.element)),
      h("div.row.spread", this.#total, h("div.row", EXTENSIONS.map(extend))),
      this.old && this.old.early.length > 0 &&
      h("p.muted", `Ends early: ${describeHolds(this.old.early)}.`),
      asksReason && field("Reason", this.#reason, "The holder gets a notice of the change."),
      h(
        "details",
        { open: Boolean(this.draft.description) },
        h("summary", "More"),
        field("Description", this.#description),
      ),
      this.#validation,
    ];
  }

  /**
   * Update the draft from the fields. Moving the start moves the end by as much.
   *
   * @param {boolean} startMoved
   */
  #read(startMoved) {
    const ids = new FormData(this.element).getAll("gpu");
    try {
      const start = this.#start.moment;
      const end = startMoved && start !== null
        ? start + this.draft.end - this.draft.start
        : this.#end.moment;
      if (start === null || end === null) throw new RangeError("Enter a start and an end.");
      this.#update({ gpus: this.offered.filter((gpu) => ids.includes(gpu.id)), start, end });
    } catch (error) {
      this.#showProblem(errorNotice(error));
    }
  }

  /**
   * Change the draft, show it in the fields and validate it.
   *
   * @param {Partial<Draft>} changes
   */
  #update(changes) {
    const draft = (this.draft = { ...this.draft, ...changes });
    this.#start.moment = draft.start;
    this.#end.moment = draft.end;
    for (const box of this.#gpus.querySelectorAll("input")) {
      box.checked = draft.gpus.some((gpu) => gpu.id === box.value);
    }
    const length = Math.max(draft.end - draft.start, 0);
    fill(this.#total, `${plural(draft.gpus.length, "GPU")} for ${formatDuration(length)}`);
    const message = validate(draft, this.old);
    this.#showProblem(message && notice("warn", message));
    this.onchange(draft, false);
    if (!message) this.#checkConflicts(draft);
  }

  /**
   * Look for conflicts in freshly loaded entries, since the draft may reach beyond the grid.
   *
   * If the request fails, any conflict is reported when the user saves.
   *
   * @param {Draft} draft
   */
  async #checkConflicts(draft) {
    const remaining = { start: Math.max(draft.start, now()), end: draft.end };
    const entries = await loadEntries(this.nodes, remaining).catch(() => []);
    const conflicts = newConflictsOf(draft, this.old, entries);
    if (draft !== this.draft || !conflicts.length || !this.element.isConnected) return;
    this.#showProblem(explainConflicts(draft, conflicts, (fix) => this.#applyFix(fix)));
    this.onchange(draft, true);
  }

  /** @param {DraftFix} fix */
  #applyFix(fix) {
    runInForm(this.element, async () => {
      this.#update(await fix());
      this.submit.focus();
    });
  }

  /**
   * Show why the draft cannot be saved and disable saving, or with no message undo both.
   *
   * @param {Child} message
   */
  #showProblem(message) {
    fill(this.#validation, message);
    this.submit.disabled = Boolean(message);
  }

  /** @param {BookingFormOptions["onsave"]} onsave */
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
      if (error instanceof ApiError && error.fitsAt) {
        const start = error.fitsAt;
        const later = () => ({ start, end: start + draft.end - draft.start });
        fill(
          this.#validation,
          button(`Start at ${formatTime(start)} instead`, () => this.#applyFix(later)),
        );
      }
      throw error;
    }
  }
}

/** @param {Gpu[]} offered */
function gpuChoices(offered) {
  /** @param {[string, Gpu[]]} group */
  function nodeGroup([node, gpus]) {
    const legend = [`GPUs of ${node} `, simulatedBadge(gpus.some((gpu) => gpu.simulated))];
    return checkboxGroup(legend, "gpu", gpus.map((gpu) => [gpu.id, gpuNumber(gpu)]), []);
  }
  return h("div.gpu-choices", [...Map.groupBy(offered, (gpu) => gpu.node)].map(nodeGroup));
}

/**
 * Return what is wrong with a draft, or null if it is valid.
 *
 * @param {Draft} draft
 * @param {BookingDraft | undefined} old
 */
function validate({ gpus, start, end }, old) {
  if (!gpus.length) return "Choose at least one GPU.";
  if (end <= start) return "The booking must end after it starts.";
  if (end <= now()) return "That time has passed.";
  const isPast = start !== old?.start && start < now() - START_TOLERANCE;
  return isPast ? "A booking cannot start in the past." : null;
}
