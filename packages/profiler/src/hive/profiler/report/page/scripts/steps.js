// Jumping to a step.
import { eventsWhere, Lane, STEP } from "./tracks.js";
import { element, timeText } from "./format.js";

const MAX_OPTIONS = 2000;

export class Steps {
  constructor(timeline) {
    this.timeline = timeline;
    this.all = eventsWhere(timeline.data.tracks, (track, row) => track.kind[row] === STEP);
    // The ruler and the menu show those of one track, since the ranks repeat them.
    const withSteps = new Set(this.all.map((step) => step.track));
    this.track = timeline.data.tracks.find((track) => withSteps.has(track));
    this.listed = this.all.filter((step) => step.track === this.track);
    this.lane = this.track && new Lane(this.track, this.listed.map((step) => step.row));
    this.menu = document.getElementById("step");
    this.menu.hidden = !this.track;
    this.fillMenu();
    this.menu.addEventListener("change", () => this.show(this.listed[this.menu.value]));
  }

  fillMenu() {
    const apart = Math.ceil(this.listed.length / MAX_OPTIONS);
    this.listed.forEach((step, place) => {
      if (place % apart) return;
      const text = `${this.nameOf(step).slice(0, 60)} (${timeText(step.track.duration[step.row])})`;
      this.menu.append(Object.assign(element("option", text), { value: place }));
    });
  }

  nameOf({ track, row }) {
    return this.timeline.data.names[track.name[row]];
  }

  /** Steps may share a name, and then the length tells which is meant. */
  showNamed(name, rank, duration) {
    const named = this.all.filter(
      (step) => this.nameOf(step) === name && String(step.track.rank ?? "") === rank,
    );
    this.show(named.find(({ track, row }) => track.duration[row] === duration) ?? named[0]);
  }

  advance(direction) {
    const { view, selected } = this.timeline;
    const current = this.listed.indexOf(selected);
    const middle = view.showsAll ? -direction * Infinity : view.start + view.span / 2;
    const ended = ({ track, row, start }) => start + track.duration[row] < middle;
    if (current >= 0 && !view.showsAll) this.show(this.listed[current + direction]);
    else if (direction > 0) this.show(this.listed.find((step) => step.start > middle));
    else this.show(this.listed.findLast(ended));
  }

  show(step) {
    if (!step) return;
    this.timeline.select(step);
    this.timeline.view.fit(step.start, step.track.duration[step.row]);
    this.menu.value = this.listed.indexOf(step);
    if (this.menu.selectedIndex < 0) this.forget();
  }

  forget() {
    this.menu.value = "";
  }
}
