// Paints the ruler above the tracks: the times, the steps, and the view's place in the recording.
import { Painter, resetCanvas } from "./painter.js";
import { formatTime } from "./format.js";

/** @import { Theme } from "./painter.js" */
/** @import { Steps } from "./steps.js" */
/** @import { TimelineData } from "./tracks.js" */
/** @import { Viewport } from "./viewport.js" */

const RULER_HEIGHT = 42;

/** @param {Viewport} view */
function ticksOf(view) {
  const minSpacing = Math.max(view.perPixel * 110, 1);
  const power = 10 ** Math.floor(Math.log10(minSpacing));
  const spacing = power * ([1, 2, 5].find((factor) => factor * power >= minSpacing) ?? 10);
  const first = Math.ceil(view.start / spacing);
  const count = Math.floor(view.end / spacing) - first + 1;
  return { spacing, times: Array.from({ length: count }, (_, index) => (first + index) * spacing) };
}

/**
 * Draw a vertical line at each tick of the time axis.
 *
 * @param {Painter} painter
 * @param {number} top
 * @param {number} height
 */
export function drawGrid(painter, top, height) {
  for (const time of ticksOf(painter.view).times) {
    painter.fill(painter.theme.line, 0.6, Math.floor(painter.view.x(time)), top, 1, height);
  }
}

/**
 * Draw the whole ruler onto its own canvas.
 *
 * @param {HTMLCanvasElement} canvas
 * @param {Viewport} view
 * @param {Theme} theme
 * @param {TimelineData} data
 * @param {Steps} steps
 */
export function drawRuler(canvas, view, theme, data, steps) {
  canvas.style.width = `${view.width}px`;
  const context = resetCanvas(canvas, view.width, RULER_HEIGHT, theme);
  const painter = new Painter(context, view, theme, data.names);
  drawGrid(painter, 0, RULER_HEIGHT);
  const { spacing, times } = ticksOf(view);
  Object.assign(context, { globalAlpha: 1, fillStyle: theme.quiet });
  for (const time of times) {
    const [text, left] = [formatTime(time, spacing), view.x(time) + 4];
    if (left + context.measureText(text).width < view.width) context.fillText(text, left, 13);
  }
  if (steps.track && steps.lane) {
    painter.drawLane({ ...steps.track, edges: [22, 40] }, steps.lane, 0, 1, 1);
  }
  if (data.inFull) {
    const [left, right] = data.inFull.map((time) =>
      Math.min(Math.max(view.x(time), 0), view.width)
    );
    painter.fill(theme.link, 1, left, RULER_HEIGHT - 2, right - left, 2);
  }
  if (!view.showsAll) {
    const scale = view.width / view.length;
    painter.fill(theme.quiet, 0.7, view.start * scale - 2, 0, view.span * scale + 4, 3);
  }
}
