// What happens when something in the grid is picked or dropped.
import { get, isConflict, send } from "../api.js";
import { link } from "../router.js";
import { session } from "../session.js";
import { now } from "../time/clock.js";
import { formatPeriod } from "../time/format.js";
import { confirmDialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { field, input, textOf } from "../ui/forms.js";
import { button, facts, notice, problem, simulatedBadge } from "../ui/components.js";
import { toast } from "../ui/popups.js";
import { foldGpus } from "../format.js";
import {
  book,
  change,
  describeDraft,
  describeHolds,
  draftOf,
  newConflictsOf,
  rebased,
  without,
} from "./drafts.js";
import { hourFrom } from "./drag.js";
import { Editor } from "./booking-form.js";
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
      if (isLive(booking) && session.mayActFor(booking.user)) return this.#revise(booking, draft);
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
    // The drag was relative to the booking as the grid had drawn it.
    const old = draftOf(booking);
    if (old.version !== entry.version) return this.#refuseOutdated();
    const gpus = [...without(old.gpus, left), ...taken];
    const start = dragged.start === entry.start ? old.start : dragged.start;
    // The block that was dragged may be that of GPUs which end before the booking does.
    const end = dragged.end + (old.early.length ? old.end - entry.end : 0);
    const draft = { ...old, gpus, start, end };
    const conflicts = newConflictsOf(draft, old, this.grid.schedule.entriesOn(gpus));
    if (conflicts.length || old.early.length) {
      return this.#revise(booking, draft);
    }
    const changed = await change(old, draft);
    const run = () =>
      this.#guarded(async () => this.#done("Back to", await change(draftOf(changed), old)));
    await this.#done("Changed to", changed, { label: "Undo", run });
  }

  #revise(booking, draft, warning) {
    const old = draftOf(booking);
    const isMine = booking.user === session.me.name;
    const extra = [
      button(
        booking.state === "active" ? "Release" : "Cancel booking",
        () => this.#end(booking, editor.reason),
        "risky",
      ),
      isMine && h("a.button", { href: link(["jobs"], { inside: booking.id }) }, "Run a job"),
    ];
    const title = `Booking ${booking.id}${isMine ? "" : ` of ${booking.user}`}`;
    const onsave = (wanted) => this.#save(old, wanted);
    const editor = this.#edit(title, draft, { old, extra, warning, forAnother: !isMine, onsave });
  }

  /** After a conflict the form shows the newer version, with the user's own changes kept. */
  async #save(old, wanted) {
    try {
      return await this.#done("Changed to", await change(old, wanted));
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
    const newer = await this.#reload(old.booking);
    const advice = "The form now shows that, with your own changes kept. Check it, and save again.";
    this.#revise(newer, rebased(old, wanted, draftOf(newer)), changedMeanwhile(newer, advice));
  }

  /** Resolves to the booking as it is now, if it can still be changed. */
  async #reload(id) {
    const [booking] = await Promise.all([get(`bookings/${id}`), this.refresh()]);
    if (isLive(booking)) return booking;
    const how = booking.state === "cancelled" ? "been cancelled" : "ended";
    throw new RangeError(
      `Booking ${id} has ${how} meanwhile, so your change was not made. ` +
        "If you still need the GPUs, make a new booking.",
    );
  }

  #edit(title, draft, options) {
    const onchange = (changed, clashes) => this.grid.select(changed, clashes ? "clash" : "draft");
    const editor = new Editor(draft, { ...options, fleet: this.fleet, onchange });
    this.panel.open(title, editor.element, this.grid.selectionBox());
    return editor;
  }

  async #end(booking, reason) {
    const path = `bookings/${booking.id}`;
    const verb = booking.state === "active" ? "Release" : "Cancel";
    const warning = h(
      "div",
      h("p", `${describeDraft(draftOf(booking))} will be free for others to book.`),
    );
    const end = async (data) => {
      const query = { version: booking.version, reason: textOf(data, "reason") };
      try {
        if (verb === "Cancel") return await send("DELETE", path, undefined, query);
        return await send("POST", `${path}/release`, {}, query);
      } catch (error) {
        if (!isConflict(error)) throw error;
      }
      booking = await this.#reload(booking.id);
      fill(warning, changedMeanwhile(booking, `Press “${verb} it” again to go ahead.`));
      return false;
    };
    const content = [
      warning,
      booking.user !== session.me.name &&
      field("Reason", input("reason", { value: reason }), `${booking.user} gets a notice.`),
    ];
    if (await confirmDialog(`${verb} booking ${booking.id}?`, content, `${verb} it`, end)) {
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
      if (isConflict(error)) return this.#refuseOutdated();
      this.panel.open("That did not work", problem(error), this.grid.selectionBox());
    }
  }

  async #refuseOutdated() {
    await this.refresh();
    const text = "This booking has changed meanwhile, so your change was not made. " +
      "The calendar now shows it as it is.";
    this.panel.open("That did not work", notice("bad", h("p", text)), this.grid.selectionBox());
  }
}

function isLive(booking) {
  return ["upcoming", "active"].includes(booking.state);
}

function changedMeanwhile(booking, advice) {
  const title = booking.title ? `“${booking.title}”, ` : "";
  return notice(
    "bad",
    h("p", "This booking has changed meanwhile, so your change was not made."),
    h("p", `It is now ${title}${describeDraft(draftOf(booking))}.`),
    h("p", advice),
  );
}

function details(booking, { gpus, start, end, early }) {
  return facts({
    User: booking.user,
    Title: booking.title,
    Description: booking.description,
    GPUs: [foldGpus(gpus), " ", simulatedBadge(gpus.some((gpu) => gpu.simulated))],
    Time: formatPeriod(start, end),
    "Ends early": early.length ? describeHolds(early) : null,
    State: booking.state,
  });
}
