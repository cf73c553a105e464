// Describes a job's state, GPUs and times, and kills a job.
import { send } from "../api.js";
import { formatDuration, formatTime } from "../time/format.js";
import { confirmDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { badge, simulatedBadge } from "../ui/components.js";
import { plural } from "../format.js";
import { required } from "../values.js";

/** @import { Job } from "../api-types.ts" */
/** @import { Tone } from "../types.ts" */

/** @type {Partial<Record<Job["state"], Tone>>} */
const TONES = { running: "busy", succeeded: "good", failed: "bad", lost: "warn" };

/**
 * Return whether a job is queued or running.
 *
 * @param {Job} job
 */
export function isUnfinished(job) {
  return job.state === "queued" || job.state === "running";
}

/**
 * Return the attempt that is running or that ended the job. A queued job has none.
 *
 * @param {Job} job
 */
export function attemptOf(job) {
  return job.state === "queued" ? undefined : job.history.at(-1);
}

/**
 * Build the badge that shows a job's state, with the exit code if it failed.
 *
 * @param {Job} job
 */
export function stateBadge(job) {
  const code = job.state === "failed" && job.exit_code !== null ? ` (${job.exit_code})` : "";
  const ending = job.state === "running" && attemptOf(job)?.stop;
  return badge(ending ? "ending" : job.state + code, TONES[job.state]);
}

/**
 * Describe the GPUs that a job got, or those that it asks for if it has none yet.
 *
 * @param {Job} job
 */
export function gpusOf(job) {
  const [attempt, { gpus, nodes }] = [attemptOf(job), job];
  if (attempt) return [attempt.selector, " ", simulatedBadge(Boolean(job.simulated))];
  return plural(gpus, "GPU") + (nodes > 1 ? ` on each of ${nodes} nodes` : "");
}

/**
 * Format a job's time limit, or return null if it has none.
 *
 * @param {Job} job
 */
export function limitOf({ duration_s: seconds }) {
  return seconds === null ? null : formatDuration(seconds * 1000);
}

/**
 * Describe when a job is expected to start, when it started, or when it ended.
 *
 * @param {Job} job
 */
export function timingOf(job) {
  if (job.state === "queued") {
    return job.expected_start && `expected at ${formatTime(job.expected_start)}`;
  }
  if (job.state === "running") {
    const attempt = required(attemptOf(job));
    const start = job.started_at ?? attempt.started_at;
    return `${formatTime(start)}, until ${formatTime(attempt.deadline)} at most`;
  }
  if (!job.ended_at) return null;
  const took = job.started_at &&
    `, after ${formatDuration(Date.parse(job.ended_at) - Date.parse(job.started_at))}`;
  return formatTime(job.ended_at) + (took ?? "");
}

/**
 * Format a job's sweep values, such as `lr=0.1 seed=3`.
 *
 * @param {Job} job
 */
export function valuesOf(job) {
  const values = Object.entries(job.values ?? {}).filter(([, value]) => value);
  return values.map(([name, value]) => `${name}=${value}`).join(" ");
}

/**
 * Ask for confirmation, kill the job, and resolve to whether it was killed.
 *
 * @param {Job} job
 */
export function kill(job) {
  const warning = job.state === "queued"
    ? "The job leaves the queue."
    : "The job's processes are stopped, and any unsaved work is lost.";
  const onsubmit = () => send("POST", "jobs/{job_id}/kill", {}, { job_id: job.id });
  return confirmDialog(`Kill job ${job.id}?`, h("p", warning), "Kill it", onsubmit);
}
