// Paints what stays above the tracks: times, the steps, and where in the whole the view is.
import { freshContext, Painter } from "./painter.js";
import { timeText } from "./format.js";

const RULER_HEIGHT = 42;

function ticksOf(view) {
  const least = Math.max(view.perPixel * 110, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const apart = [1, 2, 5, 10].map((times) => times * power).find((one) => one >= least);
  const first = Math.ceil(view.start / apart);
  const count = Math.floor(view.end / apart) - first + 1;
  return { apart, times: Array.from({ length: count }, (_, place) => (first + place) * apart) };
}

export function drawGrid(painter, top, height) {
  for (const time of ticksOf(painter.view).times) {
    painter.fill(painter.theme.line, 0.6, Math.floor(painter.view.x(time)), top, 1, height);
  }
}

export function drawRuler(canvas, view, theme, data, steps) {
  canvas.style.width = `${view.width}px`;
  const context = freshContext(canvas, view.width, RULER_HEIGHT, theme);
  const painter = new Painter(context, view, theme, data.names);
  drawGrid(painter, 0, RULER_HEIGHT);
  const { apart, times } = ticksOf(view);
  Object.assign(context, { globalAlpha: 1, fillStyle: theme.quiet });
  for (const time of times) {
    const [text, left] = [timeText(time, apart), view.x(time) + 4];
    if (left + context.measureText(text).width < view.width) context.fillText(text, left, 13);
  }
  if (steps.lane) {
    painter.lane({ ...steps.track, edges: [22, 40] }, steps.lane, 0, 1, 1);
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
