// Searches the timeline's events by name.
import { eventsWhere, firstAbove, lanesOf } from "./tracks.js";
import { byId, formatCount, formatTime } from "./format.js";

/** @import { Timeline } from "./timeline.js" */
/** @import { TimedBox, Track } from "./tracks.js" */

/**
 * Return a function that tests whether a name matches a query.
 *
 * A query matches any part of a name, in any case. In quotes it matches the whole name, even one
 * that the report has truncated.
 *
 * @param {string} query
 * @returns {(name: string) => boolean}
 */
export function nameMatcher(query) {
  const [, exact] = query.match(/^"(.*)"$/) ?? [];
  if (exact === undefined) return (name) => name.toLowerCase().includes(query.toLowerCase());
  return (name) => name === exact || (name.endsWith("…") && exact.startsWith(name.slice(0, -1)));
}

/**
 * Add up the durations of matches, counting the time of nested ones only once.
 *
 * @param {TimedBox[]} matches
 */
export function totalTime(matches) {
  /** @type {Map<Track, number>} */
  const countedUntil = new Map();
  let time = 0;
  for (const { track, row, start } of matches) {
    const from = Math.max(start, countedUntil.get(track) ?? 0);
    const until = Math.max(start + track.duration[row], from);
    time += until - from;
    countedUntil.set(track, until);
  }
  return time;
}

/** The search field, with its count of matches and its buttons. */
export class Search {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.field = byId("search", HTMLInputElement);
    this.output = byId("matches", HTMLOutputElement);
    this.buttons = ["previous-match", "next-match"].map((id) => byId(id, HTMLButtonElement));
    /** @type {TimedBox[]} */
    this.matches = [];
    /** @type {number | undefined} */
    this.current = undefined;
    this.summary = "";
    this.field.addEventListener("input", () => this.update());
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.advance(event.shiftKey ? -1 : 1);
    });
    this.buttons[0].addEventListener("click", () => this.advance(-1));
    this.buttons[1].addEventListener("click", () => this.advance(1));
  }

  /**
   * Put a query into the field and search for it.
   *
   * @param {string} query
   */
  set(query) {
    this.field.value = query;
    this.update();
  }

  /** Search for the text in the field, and highlight the matches. */
  update() {
    const { tracks, names } = this.timeline.data;
    const query = this.field.value.trim();
    const named = query ? names.map(nameMatcher(query)) : [];
    /** @type {(track: Track, row: number) => boolean} */
    const isMatch = (track, row) => track.events[row] === 1 && named[track.name[row]];
    for (const track of tracks) {
      track.matches = query ? lanesOf(track, (row) => isMatch(track, row)) : undefined;
    }
    this.matches = query ? eventsWhere(tracks, isMatch) : [];
    this.current = undefined;
    const count = formatCount(this.matches.length, "match", "matches");
    this.summary = this.matches.length
      ? `${count}, ${formatTime(totalTime(this.matches))} in all`
      : "No match";
    this.output.value = query ? this.summary : "";
    for (const button of this.buttons) button.disabled = !this.matches.length;
    this.timeline.redraw();
  }

  /**
   * Go to the next match (1) or the previous one (-1). The first move starts from the view.
   *
   * @param {number} direction
   */
  advance(direction) {
    const { matches, timeline } = this;
    if (!matches.length) return;
    const starts = () => matches.map((match) => match.start);
    this.current ??= firstAbove(starts(), timeline.view.start - 1) - (direction > 0 ? 1 : 0);
    this.current = (this.current + direction + matches.length) % matches.length;
    this.output.value = `${(this.current + 1).toLocaleString("en")} of ${this.summary}`;
    timeline.goTo(matches[this.current], 0.2);
  }
}
