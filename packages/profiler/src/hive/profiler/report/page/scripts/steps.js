// Lists the training steps in a menu, and jumps to them.
import { eventsWhere, Lane, STEP } from "./tracks.js";
import { byId, formatTime, textElement } from "./format.js";

/** @import { Timeline } from "./timeline.js" */
/** @import { Box, TimedBox } from "./tracks.js" */

const MAX_OPTIONS = 2000;

/** The menu of steps, and the lane that shows them in the ruler. */
export class Steps {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.all = eventsWhere(timeline.data.tracks, (track, row) => track.kind[row] === STEP);
    // The ruler and the menu show the steps of one track only, since every rank has the same ones.
    const withSteps = new Set(this.all.map((step) => step.track));
    this.track = timeline.data.tracks.find((track) => withSteps.has(track));
    this.listed = this.all.filter((step) => step.track === this.track);
    this.lane = this.track && new Lane(this.track, this.listed.map((step) => step.row));
    this.menu = byId("step", HTMLSelectElement);
    this.menu.hidden = !this.track;
    this.fillMenu();
    this.menu.addEventListener("change", () => {
      if (this.menu.value) this.show(this.listed[Number(this.menu.value)]);
    });
  }

  /** Add the steps to the menu, or an even selection of them if there are very many. */
  fillMenu() {
    const stride = Math.ceil(this.listed.length / MAX_OPTIONS);
    this.listed.forEach((step, index) => {
      if (index % stride) return;
      const text = `${this.nameOf(step).slice(0, 60)} (${
        formatTime(step.track.duration[step.row])
      })`;
      this.menu.append(Object.assign(textElement("option", text), { value: String(index) }));
    });
  }

  /**
   * Return a step's name.
   *
   * @param {Box} step
   */
  nameOf({ track, row }) {
    return this.timeline.data.names[track.name[row]];
  }

  /**
   * Show the step with this name and rank. If several share the name, the duration decides.
   *
   * @param {string | undefined} name
   * @param {string | undefined} rank
   * @param {number} duration
   */
  showNamed(name, rank, duration) {
    const named = this.all.filter(
      (step) => this.nameOf(step) === name && String(step.track.rank ?? "") === rank,
    );
    this.show(named.find(({ track, row }) => track.duration[row] === duration) ?? named[0]);
  }

  /**
   * Show the next step (1) or the previous one (-1).
   *
   * @param {number} direction
   */
  advance(direction) {
    const { view, selected } = this.timeline;
    const current = this.listed.findIndex((step) => step === selected);
    const middle = view.showsAll ? -direction * Infinity : view.start + view.span / 2;
    /** @param {TimedBox} step */
    const ended = ({ track, row, start }) => start + track.duration[row] < middle;
    if (current >= 0 && !view.showsAll) this.show(this.listed[current + direction]);
    else if (direction > 0) this.show(this.listed.find((step) => step.start > middle));
    else this.show(this.listed.findLast(ended));
  }

  /**
   * Select a step and fit it into the view.
   *
   * @param {TimedBox | undefined} step
   */
  show(step) {
    if (!step) return;
    this.timeline.select(step);
    this.timeline.view.fit(step.start, step.track.duration[step.row]);
    this.menu.value = String(this.listed.indexOf(step));
    if (this.menu.selectedIndex < 0) this.resetMenu();
  }

  /** Reset the menu, so that it names no step. */
  resetMenu() {
    this.menu.value = "";
  }
}
