// One job, with its log.
import { get, send } from "../api.js";
import { go, link } from "../router.js";
import { session } from "../session.js";
import { formatTime } from "../time/format.js";
import { formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, facts, heading, notice, prose } from "../ui/components.js";
import { Log } from "./log.js";
import { downloadResults } from "./results.js";
import { attemptOf, gpusOf, isUnfinished, kill, limitOf, stateBadge, valuesOf } from "./status.js";

const REFRESH_MS = 1500;

export function jobPage(id, signal) {
  const log = new Log(signal);
  function render(job) {
    log.follow(job);
    return summary(job, content);
  }
  const load = () => get(`jobs/${encodeURIComponent(id)}`);
  const content = live({ load, render, every: REFRESH_MS, signal });
  const title = [h("a.muted", { href: "#/jobs" }, "Jobs"), h("span.muted", " / "), id];
  return h("div.page", heading(title), content.element, log.element);
}

function summary(job, content) {
  const time = (moment) => moment && formatTime(moment);
  const booking = job.definition.inside ?? job.booking;
  return h(
    "section.card",
    h(
      "header.row.spread",
      h("h2", job.title ?? `Job ${job.id}`, " ", stateBadge(job)),
      h("div.row", actions(job, content)),
    ),
    job.reason && notice(null, h("p", prose(job.reason))),
    job.command && h("pre.command", job.command),
    facts({
      User: job.user,
      GPUs: gpusOf(job),
      "For at most": limitOf(job),
      Folder: job.command && h("code", job.cwd),
      Sweep: job.sweep && `${job.sweep} ${valuesOf(job)}`,
      Submitted: time(job.submitted_at),
      "Expected to start": job.state === "queued" && time(job.expected_start),
      Started: time(job.started_at),
      "Ends by": job.state === "running" && time(attemptOf(job).deadline),
      Ended: time(job.ended_at),
      "Exit code": job.exit_code,
      Booking: booking &&
        h("a", { href: link(["calendar"], { booking }), "data-key": "booking" }, booking),
    }),
  );
}

function actions(job, content) {
  if (!session.mayActFor(job.user)) return null;
  if (isUnfinished(job)) {
    return button("Kill", async () => await kill(job) && content.refresh(), "risky");
  }
  if (job.user !== session.me.name) return null;
  const hasResults = job.definition.work.snapshot && job.started_at;
  return [
    hasResults && button("Download results", () => downloadResults(job)),
    button("Run again", () => runAgain(job)),
  ];
}

function runAgain(job) {
  async function onsubmit() {
    const { items: [next] } = await send("POST", "jobs/reruns", { jobs: [job.id] });
    go(["jobs", next.id]);
  }
  const content = h("p", "A new job with the same command, folder and needs joins the queue.");
  formDialog({ title: `Run job ${job.id} again?`, content, action: "Submit", onsubmit });
}
