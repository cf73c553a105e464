// A job's log, which follows its end unless the reader has scrolled away.
import { request } from "../api.js";
import { session } from "../session.js";
import { fill, h } from "../ui/dom.js";
import { select } from "../ui/forms.js";
import { repeat } from "../ui/live.js";
import { problem, prose } from "../ui/components.js";
import { number } from "../format.js";
import { isUnfinished } from "./status.js";

const POLL_MS = 1000;
const MOST_LINES = 5000;
const MOST_CHARACTERS = 1_000_000;
// deno-lint-ignore no-control-regex
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g;

export class Log {
  #choosers = h("div.row");
  #note = h("div.outcome");
  #view = h("pre.log", {
    tabindex: 0,
    role: "log",
    "aria-label": "Log",
    "aria-live": "off",
    hidden: true,
  });
  #job;
  #shape;
  /** How far the chosen rank of the chosen attempt has been read. */
  #reading;

  constructor(signal) {
    const header = h("header.row.spread", h("h2", "Log"), this.#choosers);
    this.element = h("section.card", { hidden: true }, header, this.#note, this.#view);
    repeat(() => this.#poll(), POLL_MS, signal);
  }

  follow(job) {
    this.#job = job;
    this.element.hidden = false;
    const attempts = job.attempts.filter(({ phase }) => phase === "running" || phase === "over");
    if (!session.mayActFor(job.user)) {
      return this.#say(`Only ${job.user} and the admins can read it.`);
    }
    if (!attempts.length) {
      return this.#say(
        isUnfinished(job) ? "It appears here once the job starts." : "The job never started.",
      );
    }
    if (this.#shape !== (this.#shape = attempts.length)) this.#offer(attempts);
  }

  #offer(attempts) {
    const chooser = (name, options, chosen) =>
      select(name, options, chosen, {
        "aria-label": name,
        hidden: options.length < 2,
        onchange: restart,
      });
    const restart = () => {
      const query = { attempt: attempt.value, rank: rank.value };
      this.#reading = { query, offset: null, text: "", decoder: new TextDecoder() };
      this.#poll();
    };
    const attempt = chooser(
      "Attempt",
      attempts.map((_, n) => [n + 1, `Attempt ${n + 1}`]),
      attempts.length,
    );
    const rank = chooser(
      "Rank",
      attempts.at(-1).places.map(({ node }, n) => [n, `Rank ${n} on ${node}`]),
    );
    fill(this.#choosers, attempt, rank);
    restart();
  }

  async #poll() {
    const reading = this.#reading;
    if (!reading || reading.busy || reading.complete) return;
    const wasOver = !isUnfinished(this.#job);
    reading.busy = true;
    try {
      for (let more = true; more && reading === this.#reading && this.element.isConnected;) {
        more = await readOn(this.#job, reading);
        reading.complete = wasOver && !more;
        if (reading === this.#reading) this.#show(reading);
      }
    } catch (error) {
      reading.complete = wasOver && error.reason !== "no-answer";
      fill(this.#note, problem(error));
    } finally {
      reading.busy = false;
    }
  }

  #show({ text, complete }) {
    const view = this.#view;
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
    const shown = text.replace(ESCAPES, "").replace(/\r+$/gm, "");
    if (!shown) this.#say(complete ? "It printed nothing." : "It has printed nothing so far.");
    else if (isCut(text)) {
      this.#say(
        `This is its end, of at most ${
          number(MOST_LINES)
        } lines. \`hive reserve logs ${this.#job.id}\` prints it all.`,
      );
    } else fill(this.#note);
    view.hidden = !shown;
    const before = view.textContent;
    // Appending leaves the reader's selection alone.
    if (!shown.startsWith(before)) view.textContent = shown;
    else if (shown !== before) view.append(shown.slice(before.length));
    if (atEnd) view.scrollTop = view.scrollHeight;
  }

  #say(text) {
    fill(this.#note, h("p.muted", prose(text)));
  }
}

/** Resolves to whether the log goes on. */
async function readOn(job, reading) {
  const from = reading.offset === null ? { tail: MOST_LINES } : { offset: reading.offset };
  const response = await request(`jobs/${job.id}/log`, { ...reading.query, ...from });
  const piece = reading.decoder.decode(await response.arrayBuffer(), { stream: true });
  const lines = (reading.text + piece).slice(-MOST_CHARACTERS).split("\n").slice(-MOST_LINES - 1);
  reading.text = lines.map(lastRewrite).join("\n");
  reading.offset = Number(response.headers.get("Hive-Log-Offset"));
  return response.headers.get("Hive-Log-More") === "true";
}

/** A progress bar writes its line again and again. A final return stays, as more may follow. */
function lastRewrite(line) {
  const parts = line.split("\r");
  return (parts.findLast(Boolean) ?? "") + (line.endsWith("\r") ? "\r" : "");
}

function isCut(text) {
  return text.length >= MOST_CHARACTERS || text.split("\n").length > MOST_LINES;
}
