// The days that the calendar shows, cut into the slots that a booking snaps to.
import { HOUR, MINUTE, startOfDay } from "../time/clock.js";

const VIEWS = { day: { days: 1, slot: 15 * MINUTE }, week: { days: 7, slot: HOUR } };

export class Period {
  constructor(view, moment) {
    this.view = view;
    const { days, slot } = VIEWS[view];
    this.days = Array.from({ length: days }, (_, n) => ({
      start: startOfDay(moment, n),
      end: startOfDay(moment, n + 1),
    }));
    this.start = this.days[0].start;
    this.end = this.days.at(-1).end;
    this.edges = [...this.days.flatMap((day) => every(slot, day)), this.end];
  }

  /** So many periods later. */
  shifted(count) {
    return new Period(this.view, startOfDay(this.start, count * this.days.length));
  }

  includes(moment) {
    return this.start <= moment && moment < this.end;
  }

  /** How far across it a moment lies, from 0 to 1. */
  shareOf(moment) {
    return Math.min(Math.max((moment - this.start) / (this.end - this.start), 0), 1);
  }

  momentAt(share) {
    return this.start + share * (this.end - this.start);
  }

  /** The style of something that lasts from `start` to `end`. */
  place({ start, end }) {
    const [from, to] = [this.shareOf(start), this.shareOf(end)];
    return { left: `${from * 100}%`, width: `${(to - from) * 100}%` };
  }

  /** The slot that a moment lies in, or else the nearest. It lasts from that edge to the next. */
  slotOf(moment) {
    const slot = this.edges.findLastIndex((edge) => edge <= moment);
    return Math.min(Math.max(slot, 0), this.edges.length - 2);
  }

  /** The nearest edge. A booking that reaches outside the period gets those that it would have. */
  snap(moment) {
    const [day, { slot }] = [startOfDay(moment), VIEWS[this.view]];
    return Math.min(day + Math.round((moment - day) / slot) * slot, startOfDay(moment, 1));
  }
}

export function every(step, { start, end }) {
  return Array.from({ length: Math.ceil((end - start) / step) }, (_, n) => start + n * step);
}
