// Shows a job's log, and follows its end unless the user has scrolled up.
import { isNoAnswer, request } from "../api.js";
import { session } from "../session.js";
import { fill, h } from "../ui/dom.js";
import { select } from "../ui/forms.js";
import { poll } from "../ui/live.js";
import { errorNotice, withInlineCode } from "../ui/components.js";
import { number } from "../format.js";
import { isUnfinished } from "./status.js";
import { lastOf, required } from "../values.js";

/** @import { Attempt, Job } from "../api-types.ts" */

/**
 * How far the log of one rank of one attempt has been read.
 *
 * @typedef {object} LogCursor
 * @property {{ attempt: number, rank: number }} query
 * @property {number | null} offset Null before the first request.
 * @property {string} text
 * @property {TextDecoder} decoder
 * @property {boolean} [busy]
 * @property {boolean} [complete]
 */

const POLL_MS = 1000;
const MAX_LINES = 5000;
const MAX_CHARACTERS = 1_000_000;
// deno-lint-ignore no-control-regex
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g;

/** The card that shows a job's log, with menus for the attempt and the rank. */
export class JobLog {
  #menus = h("div.row");
  #note = h("div.feedback");
  #view = h("pre.log", {
    tabindex: 0,
    role: "log",
    "aria-label": "Log",
    "aria-live": "off",
    hidden: true,
  });
  /** @type {Job | undefined} */
  #job;
  #attemptCount = 0;
  /**
   * How far the chosen log has been read.
   *
   * @type {LogCursor | undefined}
   */
  #cursor;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const header = h("header.row.spread", h("h2", "Log"), this.#menus);
    this.element = h("section.card", { hidden: true }, header, this.#note, this.#view);
    poll(() => this.#poll(), POLL_MS, signal);
  }

  /**
   * Take in the job's latest state, and start on the newest attempt if there is a new one.
   *
   * @param {Job} job
   */
  follow(job) {
    this.#job = job;
    this.element.hidden = false;
    const attempts = job.history.filter(({ phase }) => phase === "running" || phase === "over");
    if (!session.mayActFor(job.user)) {
      return this.#showNote(`Only ${job.user} and the admins can read the log.`);
    }
    if (!attempts.length) {
      return this.#showNote(
        isUnfinished(job) ? "The log appears here once the job starts." : "The job never started.",
      );
    }
    if (attempts.length === this.#attemptCount) return;
    this.#attemptCount = attempts.length;
    this.#showMenus(attempts);
  }

  /** @param {Attempt[]} attempts */
  #showMenus(attempts) {
    /** @type {(name: string, options: [number, string][], chosen?: number) => HTMLSelectElement} */
    const menu = (name, options, chosen) =>
      select(name, options, chosen, {
        "aria-label": name,
        hidden: options.length < 2,
        onchange: restart,
      });
    const restart = () => {
      const query = { attempt: Number(attempt.value), rank: Number(rank.value) };
      this.#cursor = { query, offset: null, text: "", decoder: new TextDecoder() };
      this.#poll();
    };
    const attempt = menu(
      "Attempt",
      attempts.map((_, n) => [n + 1, `Attempt ${n + 1}`]),
      attempts.length,
    );
    const rank = menu(
      "Rank",
      lastOf(attempts).ranks.map(({ node }, n) => [n, `Rank ${n} on ${node}`]),
    );
    fill(this.#menus, attempt, rank);
    restart();
  }

  async #poll() {
    const cursor = this.#cursor;
    if (!cursor || cursor.busy || cursor.complete) return;
    const wasOver = !isUnfinished(required(this.#job));
    cursor.busy = true;
    try {
      for (let more = true; more && cursor === this.#cursor && this.element.isConnected;) {
        more = await readNextChunk(required(this.#job), cursor);
        cursor.complete = wasOver && !more;
        if (cursor === this.#cursor) this.#show(cursor);
      }
    } catch (error) {
      cursor.complete = wasOver && !isNoAnswer(error);
      fill(this.#note, errorNotice(error));
    } finally {
      cursor.busy = false;
    }
  }

  /** @param {LogCursor} cursor */
  #show({ text, complete }) {
    const view = this.#view;
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
    const shown = text.replace(ESCAPES, "").replace(/\r+$/gm, "");
    if (!shown) {
      this.#showNote(complete ? "The job printed nothing." : "The job has printed nothing so far.");
    } else if (isTruncated(text)) {
      const command = `hive reserve logs ${required(this.#job).id}`;
      const limit = number(MAX_LINES);
      this.#showNote(
        `This is the end of the log, up to ${limit} lines. \`${command}\` prints it all.`,
      );
    } else fill(this.#note);
    view.hidden = !shown;
    const before = view.textContent;
    // Appending, unlike replacing, keeps the user's text selection.
    if (!shown.startsWith(before)) view.textContent = shown;
    else if (shown !== before) view.append(shown.slice(before.length));
    if (atEnd) view.scrollTop = view.scrollHeight;
  }

  /** @param {string} text */
  #showNote(text) {
    fill(this.#note, h("p.muted", withInlineCode(text)));
  }
}

/**
 * Append the next chunk of the log to the cursor's text, and resolve to whether more follows.
 *
 * @param {Job} job
 * @param {LogCursor} cursor
 */
async function readNextChunk(job, cursor) {
  const from = cursor.offset === null ? { tail: MAX_LINES } : { offset: cursor.offset };
  const response = await request("jobs/{job_id}/log", { job_id: job.id, ...cursor.query, ...from });
  const chunk = cursor.decoder.decode(await response.arrayBuffer(), { stream: true });
  const lines = (cursor.text + chunk).slice(-MAX_CHARACTERS).split("\n").slice(-MAX_LINES - 1);
  cursor.text = lines.map(lastRewrite).join("\n");
  cursor.offset = Number(response.headers.get("Hive-Log-Offset"));
  return response.headers.get("Hive-Log-More") === "true";
}

/**
 * Return the last version of a line that a progress bar has rewritten with carriage returns.
 *
 * A final carriage return is kept, since the next version may follow in the next chunk.
 *
 * @param {string} line
 */
function lastRewrite(line) {
  const parts = line.split("\r");
  return (parts.findLast(Boolean) ?? "") + (line.endsWith("\r") ? "\r" : "");
}

/** @param {string} text */
function isTruncated(text) {
  return text.length >= MAX_CHARACTERS || text.split("\n").length > MAX_LINES;
}
