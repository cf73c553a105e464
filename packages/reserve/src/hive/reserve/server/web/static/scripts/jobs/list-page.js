// The jobs page, which lists the running, queued and ended jobs.
import { getAll } from "../api.js";
import { link, replaceQuery } from "../router.js";
import { session } from "../session.js";
import { h } from "../ui/dom.js";
import { liveView } from "../ui/live.js";
import {
  button,
  card,
  emptyState,
  heading,
  segmentedControl,
  withInlineCode,
} from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";
import { jobPage } from "./detail-page.js";
import { submitJob } from "./submit-form.js";
import { gpusOf, isUnfinished, kill, stateBadge, timingOf, valuesOf } from "./status.js";

/** @import { Job } from "../api-types.ts" */
/** @import { Route } from "../router.js" */
/** @import { Child } from "../types.ts" */
/** @import { LiveView } from "../ui/live.js" */

const REFRESH_MS = 3000;
const PAGE_SIZE = 50;

/**
 * Build the list of jobs, or the page of one job if the route names it.
 *
 * @param {Route} route
 */
export function jobsPage({ parts: [id], query, signal }) {
  if (id) return jobPage(id, signal);
  let everyone = query.get("whose") !== "mine";
  let limit = PAGE_SIZE;
  const load = () => getAll("jobs", { everyone, past: true, ended: limit + 1 });

  function showMore() {
    limit += PAGE_SIZE;
    content.redraw();
    content.refresh();
  }
  /**
   * @param {string} title
   * @param {string} timeHeading
   * @param {Job[]} jobs
   */
  function section(title, timeHeading, jobs) {
    const more = jobs.length > limit && h("div", button("Show more", showMore));
    return jobs.length > 0 &&
      card(title, jobTable(title, timeHeading, jobs.slice(0, limit), content), more);
  }
  /**
   * @param {Job[]} jobs
   * @returns {Child}
   */
  function render(jobs) {
    if (!jobs.length) return noJobs();
    /** @type {(key: "expected_start" | "ended_at", sign: number) => (a: Job, b: Job) => number} */
    const byTime = (key, sign) => (a, b) =>
      sign * (Date.parse(a[key] ?? "9999") - Date.parse(b[key] ?? "9999"));
    /** @param {Job["state"]} state */
    const inState = (state) => jobs.filter((job) => job.state === state);
    return [
      section("Running", "Started", inState("running")),
      section("Queued", "Start", inState("queued").sort(byTime("expected_start", 1))),
      section(
        "Ended",
        "Ended",
        jobs.filter((job) => !isUnfinished(job)).sort(byTime("ended_at", -1)),
      ),
    ];
  }

  const content = liveView({ load, render, every: REFRESH_MS, signal });
  const ownerFilter = segmentedControl(
    "Whose",
    [[true, "Everyone's"], [false, "Mine"]],
    everyone,
    (chosen) => {
      everyone = chosen;
      replaceQuery({ whose: !everyone && "mine" });
      content.refresh();
    },
  );
  if (query.has("inside")) {
    replaceQuery({});
    submitJob(Number(query.get("inside")));
  }
  const submit = button("Submit a job", () => submitJob(), "primary");
  return h("div.page", heading("Jobs", ownerFilter, submit), content.element);
}

function noJobs() {
  const advice = "A job waits until GPUs are free, books them, runs, and gives them back. Submit " +
    "one here, or with `hive reserve submit` to send your working folder with it.";
  return emptyState("No jobs yet", h("p", withInlineCode(advice)));
}

/**
 * @param {string} label
 * @param {string} timeHeading
 * @param {Job[]} jobs
 * @param {LiveView} content
 */
function jobTable(label, timeHeading, jobs, content) {
  /** @param {Job} job */
  const onkill = (job) => async () => await kill(job) && content.refresh();
  return table(label, jobs, {
    Job: (job) => [
      h(
        "a.clipped",
        { href: link(["jobs", job.id]), "data-key": job.id },
        h("span.muted", `${job.id} `),
        job.title ?? (job.command || "Untitled"),
      ),
      h("small", valuesOf(job)),
      h("small", job.reason),
    ],
    User: (job) => job.user,
    State: stateBadge,
    GPUs: gpusOf,
    [timeHeading]: timingOf,
    "": (job) =>
      isUnfinished(job) && session.mayActFor(job.user) &&
      rowButton("Kill", `job ${job.id}`, onkill(job)),
  });
}
