// The queue: what runs, what waits, and what has ended.
import { getAll } from "../api.js";
import { link, remember } from "../router.js";
import { session } from "../session.js";
import { h } from "../ui/dom.js";
import { live } from "../ui/live.js";
import { button, card, empty, heading, prose, segments } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";
import { jobPage } from "./detail-page.js";
import { submitJob } from "./submit-form.js";
import { gpusOf, isUnfinished, kill, stateBadge, timingOf, valuesOf } from "./status.js";

const REFRESH_MS = 3000;
const AT_ONCE = 50;

export function jobsPage({ parts: [id], query, signal }) {
  if (id) return jobPage(id, signal);
  let everyone = query.get("whose") !== "mine";
  let most = AT_ONCE;
  const load = () => getAll("jobs", { everyone, past: true, ended: most + 1 });

  function showMore() {
    most += AT_ONCE;
    content.redraw();
    content.refresh();
  }
  function section(title, when, jobs) {
    const more = jobs.length > most && h("div", button("Show more", showMore));
    return jobs.length > 0 &&
      card(title, jobTable(title, when, jobs.slice(0, most), content), more);
  }
  function render(jobs) {
    if (!jobs.length) return nothingYet();
    const by = (key, sign) => (a, b) =>
      sign * (Date.parse(a[key] ?? "9999") - Date.parse(b[key] ?? "9999"));
    const inState = (state) => jobs.filter((job) => job.state === state);
    return [
      section("Running", "Started", inState("running")),
      section("Queued", "Start", inState("queued").sort(by("expected_start", 1))),
      section("Ended", "Ended", jobs.filter((job) => !isUnfinished(job)).sort(by("ended_at", -1))),
    ];
  }

  const content = live({ load, render, every: REFRESH_MS, signal });
  const whose = segments("Whose", [[true, "Everyone's"], [false, "Mine"]], everyone, (chosen) => {
    everyone = chosen;
    remember({ whose: !everyone && "mine" });
    content.refresh();
  });
  if (query.has("inside")) {
    remember({});
    submitJob(Number(query.get("inside")));
  }
  const submit = button("Submit a job", () => submitJob(), "primary");
  return h("div.page", heading("Jobs", whose, submit), content.element);
}

function nothingYet() {
  const advice = "A job waits until GPUs are free, books them, runs, and gives them back. Submit " +
    "one here, or with `hive reserve submit` to take your working folder along.";
  return empty("No jobs yet", h("p", prose(advice)));
}

function jobTable(label, when, jobs, content) {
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
    [when]: timingOf,
    "": (job) =>
      isUnfinished(job) && session.mayActFor(job.user) &&
      rowButton("Kill", `job ${job.id}`, onkill(job)),
  });
}
