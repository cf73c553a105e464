// What happens when something in the grid is picked or dropped.
import { get, send } from "../api.js";
import { link } from "../router.js";
import { session } from "../session.js";
import { now } from "../time/clock.js";
import { formatPeriod } from "../time/format.js";
import { confirmDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { button, facts, problem, simulatedBadge } from "../ui/parts.js";
import { toast } from "../ui/toasts.js";
import { foldGpus } from "../ui/words.js";
import { book, change, describeDraft, draftOf, newConflictsOf, without } from "./drafts.js";
import { hourFrom } from "./drags.js";
import { Editor } from "./editor.js";
import { Panel } from "./panel.js";

export class Desk {
  /** `goTo(draft)` brings one into sight, and `refresh()` loads the calendar anew. */
  constructor(grid, { fleet, goTo, refresh, signal }) {
    Object.assign(this, { grid, fleet, goTo, refresh });
    this.panel = new Panel({ ondismiss: () => this.#dismiss(), signal });
  }

  /** Another selection begins. */
  begin() {
    this.panel.close();
    this.grid.select(null);
  }

  pick(place) {
    const entry = this.grid.schedule.entryAt(place.gpu, place.moment, place.until);
    if (entry?.booking) return this.open(entry.booking);
    const { period } = this.grid;
    if (period.slotOf(place.moment) < period.slotOf(now())) this.begin();
    else this.drop(hourFrom(this.grid, place));
  }

  /** `entry` is the booking that was dragged, if any. */
  drop(draft, entry) {
    if (entry) this.#guarded(() => this.#move(entry, draft));
    else if (draft.end > now()) this.compose(draft);
    else this.begin();
  }

  compose(draft) {
    const onsave = async (wanted) => this.#done("Booked", await book(wanted));
    this.#edit("New booking", draft, { onsave });
  }

  open(id, { seek = false } = {}) {
    return this.#guarded(async () => {
      const booking = await get(`bookings/${encodeURIComponent(id)}`);
      const draft = draftOf(booking);
      if (seek) this.goTo(draft);
      const isLive = ["upcoming", "active"].includes(booking.state);
      if (isLive && session.mayActFor(booking.user)) return this.#revise(booking, draft);
      this.grid.select(draft, "cursor");
      this.panel.open(`Booking ${booking.id}`, details(booking, draft), this.grid.selectionBox());
    });
  }

  /** A move to a free place takes effect at once. Any other opens the form, which says why not. */
  async #move(entry, dragged) {
    const seen = this.grid.schedule.gpusOf(entry.booking);
    const [left, taken] = [without(seen, dragged.gpus), without(dragged.gpus, seen)];
    if (!taken.length && dragged.start === entry.start && dragged.end === entry.end) {
      return this.begin();
    }
    const booking = await get(`bookings/${entry.booking}`);
    const old = draftOf(booking);
    const gpus = [...without(old.gpus, left), ...taken];
    const start = dragged.start === entry.start ? old.start : dragged.start;
    const draft = { ...old, gpus, start, end: dragged.end };
    if (newConflictsOf(draft, old, this.grid.schedule.entriesOn(gpus)).length) {
      return this.#revise(booking, draft);
    }
    const changed = await change(old, draft);
    const run = () =>
      this.#guarded(async () => this.#done("Back to", await change(draftOf(changed), old)));
    await this.#done("Changed to", changed, { label: "Undo", run });
  }

  #revise(booking, draft) {
    const old = draftOf(booking);
    const isMine = booking.user === session.me.name;
    const extra = [
      button(
        booking.state === "active" ? "Release" : "Cancel booking",
        () => this.#end(booking),
        "risky",
      ),
      isMine && h("a.button", { href: link(["jobs"], { inside: booking.id }) }, "Run a job"),
    ];
    const onsave = async (wanted) => this.#done("Changed to", await change(old, wanted));
    this.#edit(`Booking ${booking.id}${isMine ? "" : ` of ${booking.user}`}`, draft, {
      old,
      extra,
      onsave,
    });
  }

  #edit(title, draft, options) {
    const onchange = (changed, clashes) => this.grid.select(changed, clashes ? "clash" : "draft");
    const editor = new Editor(draft, { ...options, fleet: this.fleet, onchange });
    this.panel.open(title, editor.element, this.grid.selectionBox());
  }

  async #end(booking) {
    const path = `bookings/${booking.id}`;
    const [verb, end] = booking.state === "active"
      ? ["Release", () => send("POST", `${path}/release`, {})]
      : ["Cancel", () => send("DELETE", path)];
    const warning = h("p", `${describeDraft(draftOf(booking))} will be free for others to book.`);
    if (await confirmDialog(`${verb} booking ${booking.id}?`, warning, `${verb} it`, end)) {
      await this.refresh();
      this.#dismiss();
      toast(`Booking ${booking.id} was given back.`);
    }
  }

  async #done(verb, booking, undo) {
    await this.refresh();
    this.#dismiss();
    this.goTo(draftOf(booking), { gently: true });
    toast(`${verb} ${describeDraft(draftOf(booking))}.`, undo);
  }

  #dismiss() {
    this.begin();
    this.grid.element.focus({ preventScroll: true });
  }

  async #guarded(work) {
    try {
      await work();
    } catch (error) {
      this.panel.open("That did not work", problem(error), this.grid.selectionBox());
    }
  }
}

function details(booking, { gpus, start, end }) {
  return facts({
    User: booking.user,
    Title: booking.title,
    Description: booking.description,
    GPUs: [foldGpus(gpus), " ", simulatedBadge(gpus.some((gpu) => gpu.simulated))],
    Time: formatPeriod(start, end),
    State: booking.state,
  });
}
