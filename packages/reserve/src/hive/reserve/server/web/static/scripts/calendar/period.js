// The days that the calendar shows, divided into the slots that a booking snaps to.
import { HOUR, MINUTE, startOfDay } from "../time/clock.js";
import { lastOf } from "../values.js";

/** @import { Interval } from "../types.ts" */

/**
 * How much time the calendar shows.
 *
 * @typedef {keyof typeof VIEWS} ViewName
 */

const VIEWS = { day: { days: 1, slot: 15 * MINUTE }, week: { days: 7, slot: HOUR } };

/** One day or seven, from midnight to midnight. `edges` has the boundaries of its slots. */
export class Period {
  /**
   * @param {ViewName} view
   * @param {number} moment Any moment of the first day.
   */
  constructor(view, moment) {
    this.view = view;
    const { days, slot } = VIEWS[view];
    this.days = Array.from({ length: days }, (_, n) => ({
      start: startOfDay(moment, n),
      end: startOfDay(moment, n + 1),
    }));
    this.start = this.days[0].start;
    this.end = lastOf(this.days).end;
    this.edges = [...this.days.flatMap((day) => momentsEvery(slot, day)), this.end];
  }

  /**
   * Return the period that is `count` periods later.
   *
   * @param {number} count
   * @returns {Period}
   */
  shifted(count) {
    return new Period(this.view, startOfDay(this.start, count * this.days.length));
  }

  /**
   * Return whether a moment is within the period.
   *
   * @param {number} moment
   */
  includes(moment) {
    return this.start <= moment && moment < this.end;
  }

  /**
   * Return how far through the period a moment is, from 0 to 1.
   *
   * @param {number} moment
   */
  fractionOf(moment) {
    return Math.min(Math.max((moment - this.start) / (this.end - this.start), 0), 1);
  }

  /**
   * Return the moment at a fraction of the way through the period.
   *
   * @param {number} fraction
   */
  momentAt(fraction) {
    return this.start + fraction * (this.end - this.start);
  }

  /**
   * Return the CSS position and width of an interval.
   *
   * @param {Interval} interval
   */
  styleOf({ start, end }) {
    const [from, to] = [this.fractionOf(start), this.fractionOf(end)];
    return { left: `${from * 100}%`, width: `${(to - from) * 100}%` };
  }

  /**
   * Return the index of the slot that contains a moment, or else of the nearest slot.
   *
   * @param {number} moment
   */
  slotOf(moment) {
    const slot = this.edges.findLastIndex((edge) => edge <= moment);
    return Math.min(Math.max(slot, 0), this.edges.length - 2);
  }

  /**
   * Round a moment to the nearest slot boundary, even if it is outside the period.
   *
   * @param {number} moment
   */
  snap(moment) {
    const [day, { slot }] = [startOfDay(moment), VIEWS[this.view]];
    return Math.min(day + Math.round((moment - day) / slot) * slot, startOfDay(moment, 1));
  }
}

/**
 * Return the moments of an interval that are `step` apart, beginning with its start.
 *
 * @param {number} step
 * @param {Interval} interval
 */
export function momentsEvery(step, { start, end }) {
  return Array.from({ length: Math.ceil((end - start) / step) }, (_, n) => start + n * step);
}
