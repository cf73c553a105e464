// Paints the boxes that are in view onto the canvas.
import { firstAbove } from "./tracks.js";

/** @import { Box, Lane, TimelineData, Track } from "./tracks.js" */
/** @import { Viewport } from "./viewport.js" */

/**
 * The font and the colours of the current light or dark theme.
 *
 * @typedef {ReturnType<typeof readTheme>} Theme
 */

const NARROW_PIXELS = 2;
const MIN_OPACITY = 0.3;
const DIMMED_OPACITY = 0.16;

/**
 * Read the theme from the page's CSS variables.
 *
 * @param {TimelineData["kinds"]} kinds
 */
export function readTheme(kinds) {
  const style = getComputedStyle(document.documentElement);
  /** @param {string} name */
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

/**
 * Resize and clear a canvas, and return its context, scaled to be sharp on a dense screen.
 *
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 * @param {Theme} theme
 */
export function resetCanvas(canvas, width, height, theme) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  if (!context) throw new TypeError("The browser cannot draw on this canvas.");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = theme.font;
  context.textBaseline = "middle";
  return context;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} left
 * @param {number} middle
 * @param {number} width
 */
function drawClippedText(context, text, left, middle, width) {
  if (width < 24) return;
  let shown = text.slice(0, Math.floor(width / 4));
  const needed = context.measureText(shown).width;
  if (needed > width || shown !== text) {
    const fitting = Math.floor(shown.length * Math.min(width / needed, 1));
    shown = `${shown.slice(0, Math.max(fitting - 2, 1))}…`;
  }
  context.fillText(shown, left, middle, width);
}

/** Draws tracks, lanes and rectangles for one frame. */
export class Painter {
  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Viewport} view
   * @param {Theme} theme
   * @param {string[]} names
   */
  constructor(context, view, theme, names) {
    this.context = context;
    this.view = view;
    this.theme = theme;
    this.names = names;
  }

  /**
   * Draw a track. During a search, the boxes that do not match are dimmed.
   *
   * @param {Track} track
   */
  drawTrack(track) {
    const opacity = track.matches ? DIMMED_OPACITY : 1;
    track.lanes.forEach((lane, depth) => this.drawLane(track, lane, depth, opacity, MIN_OPACITY));
    track.matches?.forEach((lane, depth) => this.drawLane(track, lane, depth, 1, 1));
    this.fill(this.theme.line, 1, 0, track.bottom - 1, this.view.width, 1);
  }

  /**
   * Draw the outline of the selected box.
   *
   * @param {Box} box
   */
  outline({ track, row }) {
    const [left, width] = this.extent(track, row);
    const [top, bottom] = track.edges.slice(track.depth[row]);
    Object.assign(this.context, { globalAlpha: 1, strokeStyle: this.theme.ink, lineWidth: 2 });
    this.context.strokeRect(left, top, Math.max(width - 1, 1), Math.max(bottom - top - 1, 1));
  }

  /**
   * Draw the boxes of one lane that are in view.
   *
   * @param {Track} track
   * @param {Lane} lane
   * @param {number} depth
   * @param {number} opacity The opacity of a box that is busy throughout.
   * @param {number} minOpacity The fraction of that opacity which an idle box has.
   */
  drawLane(track, lane, depth, opacity, minOpacity) {
    const { view } = this;
    const [top, bottom] = track.edges.slice(depth);
    const height = bottom - top - (bottom - top > 4 ? 1 : 0);
    const minDuration = NARROW_PIXELS * view.perPixel;
    const last = firstAbove(lane.start, view.end);
    for (let index = firstAbove(lane.latestEnd, view.start - 1); index < last;) {
      const row = lane.rows[index];
      if (track.duration[row] >= minDuration) {
        const colour = this.theme.kinds[track.kind[row]];
        const [left, width] = this.extent(track, row);
        const gap = track.events[row] === 1 ? Math.min(width / 6, 1) : 0;
        const alpha = opacity * (minOpacity + ((1 - minOpacity) * track.busy[row]) / 100);
        this.fill(colour, alpha, left, top, width - gap, height);
        if (height > 12) this.#drawName(track, row, left, top + height / 2 + 0.5, width, opacity);
        index += 1;
        continue;
      }
      // The boxes that start within one pixel are drawn as one stroke. Its opacity shows how busy
      // they are, and its colour is that of the box in the middle of their busy time.
      const x = Math.floor(view.x(lane.start[index]));
      let next = Math.max(firstAbove(lane.start, view.time(x + 1), index, last), index + 1);
      if (track.duration[lane.rows[next - 1]] >= minDuration) next -= 1;
      const width = Math.max(Math.round(view.x(lane.latestEnd[next - 1])) - x, 1);
      const [before, after] = [lane.busyBefore[index], lane.busyBefore[next]];
      const busy = (after - before) / (width * view.perPixel);
      const middle = firstAbove(lane.busyBefore, (before + after) / 2, index + 1, next) - 1;
      const colour = this.theme.kinds[track.kind[lane.rows[middle]]];
      const alpha = opacity * (minOpacity + (1 - minOpacity) * Math.min(busy, 1));
      this.fill(colour, alpha, x, top, width, height);
      index = next;
    }
  }

  /**
   * @param {Track} track
   * @param {number} row
   * @param {number} left
   * @param {number} middle
   * @param {number} width
   * @param {number} opacity
   */
  #drawName(track, row, left, middle, width, opacity) {
    if (width < 30) return;
    const events = track.events[row];
    const text = events === 1 ? this.names[track.name[row]] : `${events} short events`;
    const isSolid = opacity === 1 && track.busy[row] > 60;
    this.context.globalAlpha = opacity === 1 ? 1 : 0.5;
    this.context.fillStyle = isSolid ? this.theme.boxInk : this.theme.ink;
    drawClippedText(this.context, text, left + 5, middle, width - 9);
  }

  /**
   * Return a box's left edge and width, clipped to the view.
   *
   * Clipping keeps its name visible, and spares the canvas very large coordinates.
   *
   * @param {Track} track
   * @param {number} row
   */
  extent(track, row) {
    const { view } = this;
    const left = Math.max(view.x(track.start[row]), -2);
    const right = Math.min(view.x(track.start[row] + track.duration[row]), view.width + 2);
    return right < left ? [-9, 0] : [left, right - left];
  }

  /**
   * Fill a rectangle with a colour at an opacity.
   *
   * @param {string} colour
   * @param {number} alpha
   * @param {[left: number, top: number, width: number, height: number]} rectangle
   */
  fill(colour, alpha, ...rectangle) {
    this.context.globalAlpha = alpha;
    this.context.fillStyle = colour;
    this.context.fillRect(...rectangle);
  }
}
