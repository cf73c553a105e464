// A form field for a date and time.
import { fromWallTime, toWallTime } from "../time/clock.js";
import { input } from "./forms.js";

/** @import { Attributes, Moment } from "../types.ts" */

/**
 * A datetime-local input whose value is a moment.
 *
 * It keeps the exact moment until the user edits the text, because the text is ambiguous in the
 * hour that repeats when the clocks are put back.
 */
export class MomentInput {
  /** @type {number | null} */
  #moment = null;

  /**
   * @param {string} name
   * @param {Moment | null} [moment]
   * @param {Attributes} [attributes]
   */
  constructor(name, moment = null, attributes = {}) {
    this.element = input(name, { type: "datetime-local", max: "2999-12-31T23:59", ...attributes });
    this.moment = moment === null ? null : new Date(moment).getTime();
  }

  /**
   * The moment in the field, or null if it is empty.
   *
   * @type {number | null}
   */
  get moment() {
    const text = this.element.value;
    if (!text) return null;
    return this.#moment !== null && toWallTime(this.#moment) === text
      ? this.#moment
      : fromWallTime(text);
  }

  set moment(moment) {
    this.#moment = moment;
    const text = moment === null ? "" : toWallTime(moment);
    if (this.element.value !== text) this.element.value = text;
  }
}
