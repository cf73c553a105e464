// Carries out what the user does in the grid: creating, opening, moving and ending bookings.
import { get, isConflict, send } from "../api.js";
import { link } from "../router.js";
import { session } from "../session.js";
import { now } from "../time/clock.js";
import { formatPeriod } from "../time/format.js";
import { confirmDialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { field, input, textOf } from "../ui/forms.js";
import { button, errorNotice, factList, notice, simulatedBadge } from "../ui/components.js";
import { toast } from "../ui/toasts.js";
import { foldGpus } from "../format.js";
import {
  createBooking,
  describeDraft,
  describeHolds,
  draftOf,
  newConflictsOf,
  rebase,
  updateBooking,
  without,
} from "./drafts.js";
import { hourFrom } from "./drag.js";
import { BookingForm } from "./booking-form.js";
import { Panel } from "./panel.js";

/** @import { Booking, FleetNode } from "../api-types.ts" */
/** @import { Action, Child } from "../types.ts" */
/** @import { ToastAction } from "../ui/toasts.js" */
/** @import { BookingFormOptions } from "./booking-form.js" */
/** @import { BookingDraft, Draft } from "./drafts.js" */
/** @import { Entry } from "./entries.js" */
/** @import { Grid, GridPosition } from "./grid.js" */

/** Turns clicks, drags and keys in the grid into forms and requests. */
export class CalendarController {
  /**
   * @param {Grid} grid
   * @param {object} options
   * @param {FleetNode[]} options.fleet
   * @param {(draft: Draft, options?: { onlyIfOutside?: boolean }) => void} options.goTo Scrolls a
   *   draft into view.
   * @param {() => Promise<unknown>} options.refresh Reloads the calendar.
   * @param {AbortSignal} options.signal
   */
  constructor(grid, { fleet, goTo, refresh, signal }) {
    this.grid = grid;
    this.fleet = fleet;
    this.goTo = goTo;
    this.refresh = refresh;
    this.panel = new Panel({ ondismiss: () => this.#dismiss(), signal });
  }

  /** Close the panel and remove the selection from the grid. */
  clearSelection() {
    this.panel.close();
    this.grid.select(null);
  }

  /**
   * Open the booking at a position, or start a new one if the position is free.
   *
   * @param {GridPosition & { until?: number }} position
   */
  pick(position) {
    const entry = this.grid.timeline.entryAt(position.gpu, position.moment, position.until);
    if (entry?.booking) return this.open(entry.booking);
    const { period } = this.grid;
    if (period.slotOf(position.moment) < period.slotOf(now())) this.clearSelection();
    else this.drop(hourFrom(this.grid, position));
  }

  /**
   * Finish a drag, by moving a booking or by opening the form for a new one.
   *
   * @param {Draft} draft
   * @param {Entry} [entry] The booking that was dragged, if any.
   */
  drop(draft, entry) {
    const id = entry?.booking;
    if (id) this.#catchErrors(() => this.#move(id, entry, draft));
    else if (draft.end > now()) this.openNewBooking(draft);
    else this.clearSelection();
  }

  /**
   * Open the form for a new booking.
   *
   * @param {Draft} draft
   */
  openNewBooking(draft) {
    this.#openForm("New booking", draft, {
      onsave: async (edited) => this.#finish("Booked", await createBooking(edited)),
    });
  }

  /**
   * Show a booking: in a form if the user may change it, and otherwise read-only.
   *
   * @param {number} id
   * @param {{ scrollTo?: boolean }} [options]
   */
  open(id, { scrollTo = false } = {}) {
    return this.#catchErrors(async () => {
      const booking = await getBooking(id);
      const draft = draftOf(booking);
      if (scrollTo) this.goTo(draft);
      if (isChangeable(booking) && session.mayActFor(booking.user)) {
        return this.#openEditForm(booking, draft);
      }
      this.grid.select(draft, "cursor");
      this.panel.open(`Booking ${booking.id}`, details(booking, draft), this.grid.selectionBox());
    });
  }

  /**
   * Move a booking at once if its new place is free. Otherwise open the form, which says why not.
   *
   * @param {number} id
   * @param {Entry} entry
   * @param {Draft} dragged
   */
  async #move(id, entry, dragged) {
    const drawn = this.grid.timeline.gpusOf(id);
    const [removed, added] = [without(drawn, dragged.gpus), without(dragged.gpus, drawn)];
    if (!added.length && dragged.start === entry.start && dragged.end === entry.end) {
      return this.clearSelection();
    }
    const booking = await getBooking(id);
    // The drag was relative to the booking as the grid had drawn it.
    const old = draftOf(booking);
    if (old.version !== entry.version) return this.#showOutdated();
    const gpus = [...without(old.gpus, removed), ...added];
    const start = dragged.start === entry.start ? old.start : dragged.start;
    // The block that was dragged may be that of GPUs which end before the booking does.
    const end = dragged.end + (old.early.length ? old.end - entry.end : 0);
    const draft = { ...old, gpus, start, end };
    const conflicts = newConflictsOf(draft, old, this.grid.timeline.entriesOn(gpus));
    if (conflicts.length || old.early.length) {
      return this.#openEditForm(booking, draft);
    }
    const changed = await updateBooking(old, draft);
    const run = () =>
      this.#catchErrors(async () =>
        this.#finish("Back to", await updateBooking(draftOf(changed), old))
      );
    await this.#finish("Changed to", changed, { label: "Undo", run });
  }

  /**
   * @param {Booking} booking
   * @param {Draft} draft
   * @param {Child} [warning]
   */
  #openEditForm(booking, draft, warning) {
    const old = draftOf(booking);
    const isMine = booking.user === session.me?.name;
    const extraButtons = [
      button(
        booking.state === "active" ? "Release" : "Cancel booking",
        () => this.#end(booking, form.reason),
        "caution",
      ),
      isMine && h("a.button", { href: link(["jobs"], { inside: booking.id }) }, "Run a job"),
    ];
    const title = `Booking ${booking.id}${isMine ? "" : ` of ${booking.user}`}`;
    /** @param {Draft} edited */
    const onsave = (edited) => this.#save(old, edited);
    const form = this.#openForm(title, draft, {
      old,
      extraButtons,
      warning,
      asksReason: !isMine,
      onsave,
    });
  }

  /**
   * Save a change. After a conflict, show the newer version with the user's own changes kept.
   *
   * @param {BookingDraft} old
   * @param {Draft} edited
   * @returns {Promise<void>}
   */
  async #save(old, edited) {
    try {
      return await this.#finish("Changed to", await updateBooking(old, edited));
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
    const newer = await this.#reload(old.booking);
    const advice =
      "The form now shows the new version, with your own changes kept. Check it, and save again.";
    this.#openEditForm(newer, rebase(old, edited, draftOf(newer)), conflictWarning(newer, advice));
  }

  /**
   * Fetch the latest version of a booking, or throw if it can no longer be changed.
   *
   * @param {number} id
   */
  async #reload(id) {
    const [booking] = await Promise.all([getBooking(id), this.refresh()]);
    if (isChangeable(booking)) return booking;
    const outcome = booking.state === "cancelled" ? "been cancelled" : "ended";
    throw new RangeError(
      `Booking ${id} has ${outcome} meanwhile, so your change was not made. ` +
        "If you still need the GPUs, make a new booking.",
    );
  }

  /**
   * @param {string} title
   * @param {Draft} draft
   * @param {Omit<BookingFormOptions, "fleet" | "onchange">} options
   */
  #openForm(title, draft, options) {
    const form = new BookingForm(draft, {
      ...options,
      fleet: this.fleet,
      onchange: (changed, hasConflict) =>
        this.grid.select(changed, hasConflict ? "conflict" : "draft"),
    });
    this.panel.open(title, form.element, this.grid.selectionBox());
    return form;
  }

  /**
   * Ask for confirmation, and then release an active booking or cancel an upcoming one.
   *
   * @param {Booking} booking
   * @param {string | null} reason
   */
  async #end(booking, reason) {
    const verb = booking.state === "active" ? "Release" : "Cancel";
    const warning = h(
      "div",
      h("p", `${describeDraft(draftOf(booking))} will be free for others to book.`),
    );
    /** @param {FormData} data */
    const end = async (data) => {
      const params = {
        booking_id: booking.id,
        version: booking.version,
        reason: textOf(data, "reason"),
      };
      try {
        if (verb === "Cancel") {
          return await send("DELETE", "bookings/{booking_id}", undefined, params);
        }
        return await send("POST", "bookings/{booking_id}/release", {}, params);
      } catch (error) {
        if (!isConflict(error)) throw error;
      }
      booking = await this.#reload(booking.id);
      fill(warning, conflictWarning(booking, `Press “${verb} it” again to go ahead.`));
      return false;
    };
    const content = [
      warning,
      booking.user !== session.me?.name &&
      field("Reason", input("reason", { value: reason }), `${booking.user} gets a notice.`),
    ];
    if (await confirmDialog(`${verb} booking ${booking.id}?`, content, `${verb} it`, end)) {
      await this.refresh();
      this.#dismiss();
      toast(`Booking ${booking.id} was given back.`);
    }
  }

  /**
   * Reload the calendar after a change, close the panel and confirm the change in a toast.
   *
   * @param {string} verb
   * @param {Booking} booking
   * @param {ToastAction} [undo]
   */
  async #finish(verb, booking, undo) {
    await this.refresh();
    this.#dismiss();
    this.goTo(draftOf(booking), { onlyIfOutside: true });
    toast(`${verb} ${describeDraft(draftOf(booking))}.`, undo);
  }

  #dismiss() {
    this.clearSelection();
    this.grid.element.focus({ preventScroll: true });
  }

  /**
   * Run an action, and show any error in the panel.
   *
   * @param {Action} work
   */
  async #catchErrors(work) {
    try {
      await work();
    } catch (error) {
      if (isConflict(error)) return this.#showOutdated();
      this.panel.open("That did not work", errorNotice(error), this.grid.selectionBox());
    }
  }

  async #showOutdated() {
    await this.refresh();
    const text = "This booking has changed meanwhile, so your change was not made. " +
      "The calendar now shows it as it is.";
    this.panel.open("That did not work", notice("bad", h("p", text)), this.grid.selectionBox());
  }
}

/** @param {number} id */
function getBooking(id) {
  return get("bookings/{booking_id}", { booking_id: id });
}

/** @param {Booking} booking */
function isChangeable(booking) {
  return ["upcoming", "active"].includes(booking.state);
}

/**
 * @param {Booking} booking
 * @param {string} advice
 */
function conflictWarning(booking, advice) {
  const title = booking.title ? `“${booking.title}”, ` : "";
  return notice(
    "bad",
    h("p", "This booking has changed meanwhile, so your change was not made."),
    h("p", `It is now ${title}${describeDraft(draftOf(booking))}.`),
    h("p", advice),
  );
}

/**
 * @param {Booking} booking
 * @param {BookingDraft} draft
 */
function details(booking, { gpus, start, end, early }) {
  return factList({
    User: booking.user,
    Title: booking.title,
    Description: booking.description,
    GPUs: [foldGpus(gpus), " ", simulatedBadge(gpus.some((gpu) => gpu.simulated))],
    Time: formatPeriod(start, end),
    "Ends early": early.length ? describeHolds(early) : null,
    State: booking.state,
  });
}
