// A job in words, and what can be done to it.
import { send } from "../api.js";
import { secondsOf } from "../time/durations.js";
import { formatDuration, formatTime } from "../time/format.js";
import { confirmDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { badge, simulatedBadge } from "../ui/components.js";
import { plural } from "../format.js";

const TONES = { running: "busy", succeeded: "good", failed: "bad", lost: "warn" };

export function isUnfinished(job) {
  return job.state === "queued" || job.state === "running";
}

/** The one that runs, or that ended the job. */
export function attemptOf(job) {
  return job.state === "queued" ? undefined : job.attempts.at(-1);
}

export function stateBadge(job) {
  const code = job.state === "failed" && job.exit_code !== null ? ` (${job.exit_code})` : "";
  const ending = job.state === "running" && attemptOf(job).stop;
  return badge(ending ? "ending" : job.state + code, TONES[job.state]);
}

export function gpusOf(job) {
  const [attempt, { count, nodes }] = [attemptOf(job), job.definition];
  if (attempt) return [attempt.gpus, " ", simulatedBadge(attempt.simulated)];
  return plural(count, "GPU") + (nodes > 1 ? ` on each of ${nodes} nodes` : "");
}

export function limitOf({ definition: { duration } }) {
  return duration && formatDuration(secondsOf(duration) * 1000);
}

export function timingOf(job) {
  if (job.state === "queued") {
    return job.expected_start && `expected at ${formatTime(job.expected_start)}`;
  }
  if (job.state === "running") {
    return `${formatTime(job.started_at)}, until ${formatTime(attemptOf(job).deadline)} at most`;
  }
  const took = job.started_at &&
    `, after ${formatDuration(Date.parse(job.ended_at) - Date.parse(job.started_at))}`;
  return formatTime(job.ended_at) + (took ?? "");
}

export function valuesOf(job) {
  return Object.entries(job.values).filter(([, value]) => value).map((pair) => pair.join("=")).join(
    " ",
  );
}

/** Resolves to whether it was done. */
export function kill(job) {
  const warning = job.state === "queued"
    ? "It leaves the queue."
    : "Its programs are ended, and what they have not saved is lost.";
  const onsubmit = () => send("POST", `jobs/${job.id}/kill`, {});
  return confirmDialog(`Kill job ${job.id}?`, h("p", warning), "Kill it", onsubmit);
}
