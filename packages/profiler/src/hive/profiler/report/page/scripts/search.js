// Finding events by name.
import { eventsWhere, firstAbove, lanesOf } from "./tracks.js";
import { counted, timeText } from "./format.js";

/** Any part of a name in any case, or in quotes the whole name, which may have been cut here. */
function nameTest(query) {
  const [, whole] = query.match(/^"(.*)"$/) ?? [];
  if (whole === undefined) return (name) => name.toLowerCase().includes(query.toLowerCase());
  return (name) => name === whole || (name.endsWith("…") && whole.startsWith(name.slice(0, -1)));
}

/** A match inside another adds nothing. */
function timeOf(matches) {
  const reached = new Map();
  let time = 0;
  for (const { track, row, start } of matches) {
    const from = Math.max(start, reached.get(track) ?? 0);
    const until = Math.max(start + track.duration[row], from);
    time += until - from;
    reached.set(track, until);
  }
  return time;
}

export class Search {
  constructor(timeline) {
    this.timeline = timeline;
    this.field = document.getElementById("search");
    this.output = document.getElementById("matches");
    this.buttons = ["previous-match", "next-match"].map((id) => document.getElementById(id));
    this.found = [];
    this.field.addEventListener("input", () => this.update());
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.advance(event.shiftKey ? -1 : 1);
    });
    this.buttons[0].addEventListener("click", () => this.advance(-1));
    this.buttons[1].addEventListener("click", () => this.advance(1));
  }

  set(query) {
    this.field.value = query;
    this.update();
  }

  update() {
    const { tracks, names } = this.timeline.data;
    const query = this.field.value.trim();
    const named = query ? names.map(nameTest(query)) : [];
    const matches = (track, row) => track.events[row] === 1 && named[track.name[row]];
    for (const track of tracks) {
      track.matches = query ? lanesOf(track, (row) => matches(track, row)) : undefined;
    }
    this.found = query ? eventsWhere(tracks, matches) : [];
    this.place = undefined;
    const count = counted(this.found.length, "match", "matches");
    this.summary = this.found.length
      ? `${count}, ${timeText(timeOf(this.found))} in all`
      : "No match";
    this.output.value = query ? this.summary : "";
    for (const button of this.buttons) button.disabled = !this.found.length;
    this.timeline.redraw();
  }

  /** The first move starts from the view, and not from the start of the recording. */
  advance(direction) {
    const { found, timeline } = this;
    if (!found.length) return;
    const starts = () => found.map((match) => match.start);
    this.place ??= firstAbove(starts(), timeline.view.start - 1) - (direction > 0 ? 1 : 0);
    this.place = (this.place + direction + found.length) % found.length;
    this.output.value = `${(this.place + 1).toLocaleString("en")} of ${this.summary}`;
    timeline.goTo(found[this.place], 0.2);
  }
}
