// Loads parts of a page from the server, and keeps them up to date.
import { fill, fillKeepingFocus, h } from "./dom.js";
import { button, errorNotice, notice } from "./components.js";
import { asError } from "../values.js";

/** @import { Action, Child } from "../types.ts" */

/**
 * A part of a page that shows data from the server.
 *
 * @typedef {object} LiveView
 * @property {HTMLElement} element
 * @property {() => Promise<void>} refresh Load the data again.
 * @property {() => void} redraw Render the last data again.
 */

/**
 * Call `work` repeatedly while the tab is visible, waiting `ms` after each call has ended.
 *
 * @param {Action} work
 * @param {number} ms
 * @param {AbortSignal} signal
 */
export function poll(work, ms, signal) {
  /** @type {ReturnType<typeof setTimeout>} */
  let timer;
  let working = false;
  async function tick() {
    clearTimeout(timer);
    if (working || signal.aborted || document.hidden) return;
    working = true;
    try {
      await work();
    } finally {
      working = false;
      timer = setTimeout(tick, ms);
    }
  }
  timer = setTimeout(tick, ms);
  document.addEventListener("visibilitychange", tick, { signal });
}

/**
 * Build the warning that a refresh failed, with a button to retry.
 *
 * @param {unknown} error
 * @param {Action} retry
 */
export function outdatedNotice(error, retry) {
  const text = `What you see may be out of date. ${asError(error).message}`;
  return notice("warn", h("p", text), button("Try again", retry));
}

/**
 * Build a view that shows `render(await load())`. If a refresh fails, it keeps the last data.
 *
 * @template T
 * @param {object} options
 * @param {() => Promise<T>} options.load
 * @param {(data: T) => Child} options.render
 * @param {number} [options.every] The milliseconds between refreshes. Without it, the view loads
 *   once.
 * @param {AbortSignal} options.signal
 * @returns {LiveView}
 */
export function liveView({ load, render, every, signal }) {
  const errorArea = h("div.feedback");
  const content = h("div.stack", h("p.loading", { role: "status" }, "Loading…"));
  /** @type {{ data: T, json: string } | undefined} */
  let shown;
  let latestRequest = 0;

  async function refresh() {
    const request = ++latestRequest;
    const [result] = await Promise.allSettled([load()]);
    if (request !== latestRequest || signal.aborted) return;
    if (result.status === "rejected") return showError(result.reason);
    fill(errorArea);
    const previous = shown;
    shown = { data: result.value, json: JSON.stringify(result.value) };
    // Drawing the same data again would only clear the user's text selection.
    if (shown.json !== previous?.json) redraw();
  }

  /** @param {unknown} error */
  function showError(error) {
    if (shown) fill(errorArea, outdatedNotice(error, refresh));
    else fill(content, errorNotice(error), h("div", button("Try again", refresh)));
  }

  function redraw() {
    if (shown) fillKeepingFocus(content, render(shown.data));
  }

  refresh();
  if (every) poll(refresh, every, signal);
  return { element: h("div.stack", errorArea, content), refresh, redraw };
}
