// Paints the boxes that are in view.
import { firstAbove } from "./tracks.js";

const NARROW = 2;
const FAINTEST = 0.3;
const DIMMED = 0.16;

export function readTheme(kinds) {
  const style = getComputedStyle(document.documentElement);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  return {
    kinds: kinds.map(([name]) => colour(name)),
    font: `11px ${style.fontFamily}`,
    ink: colour("ink"),
    quiet: colour("quiet"),
    line: colour("line"),
    link: colour("link"),
    boxInk: colour("box-ink"),
  };
}

/** Clears a canvas, and makes it sharp on a dense screen. */
export function freshContext(canvas, width, height, theme) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = theme.font;
  context.textBaseline = "middle";
  return context;
}

function writeWithin(context, text, left, middle, width) {
  if (width < 24) return;
  let shown = text.slice(0, Math.floor(width / 4));
  const needed = context.measureText(shown).width;
  if (needed > width || shown !== text) {
    const fitting = Math.floor(shown.length * Math.min(width / needed, 1));
    shown = `${shown.slice(0, Math.max(fitting - 2, 1))}…`;
  }
  context.fillText(shown, left, middle, width);
}

export class Painter {
  constructor(context, view, theme, names) {
    Object.assign(this, { context, view, theme, names });
  }

  track(track) {
    const strength = track.matches ? DIMMED : 1;
    track.lanes.forEach((lane, depth) => this.lane(track, lane, depth, strength, FAINTEST));
    track.matches?.forEach((lane, depth) => this.lane(track, lane, depth, 1, 1));
    this.fill(this.theme.line, 1, 0, track.bottom - 1, this.view.width, 1);
  }

  outline({ track, row }) {
    const [left, width] = this.extent(track, row);
    const [top, bottom] = track.edges.slice(track.depth[row]);
    Object.assign(this.context, { globalAlpha: 1, strokeStyle: this.theme.ink, lineWidth: 2 });
    this.context.strokeRect(left, top, Math.max(width - 1, 1), Math.max(bottom - top - 1, 1));
  }

  lane(track, lane, depth, strength, faintest) {
    const { view } = this;
    const [top, bottom] = track.edges.slice(depth);
    const height = bottom - top - (bottom - top > 4 ? 1 : 0);
    const wide = NARROW * view.perPixel;
    const last = firstAbove(lane.start, view.end);
    for (let place = firstAbove(lane.reach, view.start - 1); place < last;) {
      const row = lane.rows[place];
      if (track.duration[row] >= wide) {
        const colour = this.theme.kinds[track.kind[row]];
        const [left, width] = this.extent(track, row);
        const gap = track.events[row] === 1 ? Math.min(width / 6, 1) : 0;
        const alpha = strength * (faintest + ((1 - faintest) * track.busy[row]) / 100);
        this.fill(colour, alpha, left, top, width - gap, height);
        if (height > 12) this.name(track, row, left, top + height / 2 + 0.5, width, strength);
        place += 1;
        continue;
      }
      // The boxes that start in one pixel share a stroke, which is as strong as they are busy
      // and has the colour of the one in the middle of that time.
      const x = Math.floor(view.x(lane.start[place]));
      let next = Math.max(firstAbove(lane.start, view.time(x + 1), place, last), place + 1);
      if (track.duration[lane.rows[next - 1]] >= wide) next -= 1;
      const width = Math.max(Math.round(view.x(lane.reach[next - 1])) - x, 1);
      const [before, after] = [lane.busyBefore[place], lane.busyBefore[next]];
      const busy = (after - before) / (width * view.perPixel);
      const middle = firstAbove(lane.busyBefore, (before + after) / 2, place + 1, next) - 1;
      const colour = this.theme.kinds[track.kind[lane.rows[middle]]];
      const alpha = strength * (faintest + (1 - faintest) * Math.min(busy, 1));
      this.fill(colour, alpha, x, top, width, height);
      place = next;
    }
  }

  name(track, row, left, middle, width, strength) {
    if (width < 30) return;
    const events = track.events[row];
    const text = events === 1 ? this.names[track.name[row]] : `${events} short events`;
    const isSolid = strength === 1 && track.busy[row] > 60;
    this.context.globalAlpha = strength === 1 ? 1 : 0.5;
    this.context.fillStyle = isSolid ? this.theme.boxInk : this.theme.ink;
    writeWithin(this.context, text, left + 5, middle, width - 9);
  }

  /** Clipped to the view, so that a name stays in sight and the canvas is given small numbers. */
  extent(track, row) {
    const { view } = this;
    const left = Math.max(view.x(track.start[row]), -2);
    const right = Math.min(view.x(track.start[row] + track.duration[row]), view.width + 2);
    return right < left ? [-9, 0] : [left, right - left];
  }

  fill(colour, alpha, ...rectangle) {
    this.context.globalAlpha = alpha;
    this.context.fillStyle = colour;
    this.context.fillRect(...rectangle);
  }
}
