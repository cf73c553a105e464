// The page of one job, with its details and its log.
import { get, send } from "../api.js";
import { link, navigate } from "../router.js";
import { session } from "../session.js";
import { formatTime } from "../time/format.js";
import { formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { liveView } from "../ui/live.js";
import { button, factList, heading, notice, withInlineCode } from "../ui/components.js";
import { JobLog } from "./log.js";
import { downloadResults } from "./results.js";
import { attemptOf, gpusOf, isUnfinished, kill, limitOf, stateBadge, valuesOf } from "./status.js";

/** @import { Job } from "../api-types.ts" */
/** @import { Child, Maybe } from "../types.ts" */
/** @import { LiveView } from "../ui/live.js" */

const REFRESH_MS = 1500;

/**
 * Build the page of the job with this id.
 *
 * @param {string} id
 * @param {AbortSignal} signal
 */
export function jobPage(id, signal) {
  const log = new JobLog(signal);
  /**
   * @param {Job} job
   * @returns {Child}
   */
  function render(job) {
    log.follow(job);
    return summary(job, content);
  }
  const load = () => get("jobs/{job_id}", { job_id: Number(id) });
  const content = liveView({ load, render, every: REFRESH_MS, signal });
  const title = [h("a.muted", { href: "#/jobs" }, "Jobs"), h("span.muted", " / "), id];
  return h("div.page", heading(title), content.element, log.element);
}

/**
 * @param {Job} job
 * @param {LiveView} content
 */
function summary(job, content) {
  /** @param {Maybe<string>} moment */
  const time = (moment) => moment && formatTime(moment);
  const { booking } = job;
  return h(
    "section.card",
    h(
      "header.row.spread",
      h("h2", job.title ?? `Job ${job.id}`, " ", stateBadge(job)),
      h("div.row", actions(job, content)),
    ),
    job.reason && notice(null, h("p", withInlineCode(job.reason))),
    job.command && h("pre.command", job.command),
    factList({
      User: job.user,
      GPUs: gpusOf(job),
      "For at most": limitOf(job),
      Folder: job.command && h("code", job.cwd),
      Sweep: job.sweep && `${job.sweep} ${valuesOf(job)}`,
      Submitted: time(job.submitted_at),
      "Expected to start": job.state === "queued" && time(job.expected_start),
      Started: time(job.started_at),
      "Ends by": job.state === "running" && time(attemptOf(job)?.deadline),
      Ended: time(job.ended_at),
      "Exit code": job.exit_code,
      Booking: booking &&
        h("a", { href: link(["calendar"], { booking }), "data-key": "booking" }, booking),
    }),
  );
}

/**
 * @param {Job} job
 * @param {LiveView} content
 */
function actions(job, content) {
  if (!session.mayActFor(job.user)) return null;
  if (isUnfinished(job)) {
    return button("Kill", async () => await kill(job) && content.refresh(), "caution");
  }
  if (job.user !== session.me?.name) return null;
  const hasResults = job.definition.work.snapshot && job.started_at;
  return [
    hasResults && button("Download results", () => downloadResults(job)),
    button("Run again", () => runAgain(job)),
  ];
}

/** @param {Job} job */
function runAgain(job) {
  async function onsubmit() {
    const { items: [next] } = await send("POST", "jobs/reruns", { jobs: [job.id] });
    navigate(["jobs", next.id]);
  }
  const content = h(
    "p",
    "A new job with the same command, folder and requirements joins the queue.",
  );
  formDialog({ title: `Run job ${job.id} again?`, content, action: "Submit", onsubmit });
}
