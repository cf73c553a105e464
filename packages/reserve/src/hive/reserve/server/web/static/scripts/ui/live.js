// Parts of a page that are loaded, and kept up to date.
import { fill, h, refill } from "./dom.js";
import { button, notice, problem } from "./components.js";

/** Call `work` again `ms` after each time that it ends, while the page is in sight. */
export function repeat(work, ms, signal) {
  let timer, working;
  async function turn() {
    clearTimeout(timer);
    if (working || signal.aborted || document.hidden) return;
    working = true;
    try {
      await work();
    } finally {
      working = false;
      timer = setTimeout(turn, ms);
    }
  }
  timer = setTimeout(turn, ms);
  document.addEventListener("visibilitychange", turn, { signal });
}

export function outdated(error, retry) {
  const text = `What you see may be out of date. ${error.message}`;
  return notice("warn", h("p", text), button("Try again", retry));
}

/** An `element` that shows `render(await load())`. After a failure it keeps what it last had. */
export function live({ load, render, every, signal }) {
  const trouble = h("div.outcome");
  const content = h("div.stack", h("p.loading", { role: "status" }, "Loading…"));
  let data, seen, newest = 0;

  async function refresh() {
    const turn = ++newest;
    const answer = await load().then((value) => ({ value }), (error) => ({ error }));
    if (turn !== newest || signal.aborted) return;
    if (answer.error) return fail(answer.error);
    fill(trouble);
    data = answer.value;
    // Drawing the same again would only take away the user's selection.
    if (seen !== (seen = JSON.stringify(data))) redraw();
  }

  function fail(error) {
    if (seen) fill(trouble, outdated(error, refresh));
    else fill(content, problem(error), h("div", button("Try again", refresh)));
  }

  function redraw() {
    if (seen) refill(content, render(data));
  }

  refresh();
  if (every) repeat(refresh, every, signal);
  return { element: h("div.stack", trouble, content), refresh, redraw };
}
