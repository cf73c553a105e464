// Downloads a job's results as an archive.
import { ApiError, getFile, isNoAnswer, send } from "../api.js";
import { session } from "../session.js";
import { openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { button, errorNotice } from "../ui/components.js";
import { toast } from "../ui/toasts.js";

/** @import { Job } from "../api-types.ts" */

/**
 * The node on which one rank of one attempt ran.
 *
 * @typedef {{ node: string, rank: number, attempt: number }} RankLocation
 */

const REVOKE_AFTER_MS = 60_000;

/**
 * Save one archive with the results from every node, or from `only` one.
 *
 * @param {Job} job
 * @param {RankLocation} [only]
 */
export async function downloadResults(job, only) {
  const selection = only ? { rank: only.rank, attempt: only.attempt } : {};
  toast("Fetching the results. Keep this tab open until they are saved.");
  try {
    const archive = await getFile("jobs/{job_id}/results", { job_id: job.id, ...selection });
    if (await isEmpty(archive)) {
      const where = only ? `on ${only.node}` : "in its folder";
      toast(`Job ${job.id} has left no files ${where}, or they have been removed since.`);
    } else {
      save(archive, only ? `job-${job.id}-${only.node}.tar.gz` : `job-${job.id}.tar.gz`);
    }
    // The results are saved. If recording that fails, they are merely listed as unfetched again.
    await send("POST", "jobs/{job_id}/results/fetched", selection, { job_id: job.id }).catch(() =>
      null
    );
  } catch (error) {
    if (!session.me) return;
    toast("Nothing was saved.");
    const cause = error instanceof ApiError && !isNoAnswer(error) ? error : incompleteDownload(job);
    openDialog("The results were not saved", errorNotice(cause), !only && nodeButtons(job));
  }
}

/**
 * Resolve to whether an archive has no files, or reject if it is incomplete.
 *
 * It is read up to its checksum, since a proxy may pass on an interrupted download as if it were
 * complete.
 *
 * @param {Blob} archive
 */
async function isEmpty(archive) {
  /** @type {number | undefined} */
  let firstByte;
  const sink = new WritableStream({ write: (chunk) => void (firstByte ??= chunk[0]) });
  await archive.stream().pipeThrough(new DecompressionStream("gzip")).pipeTo(sink);
  return !firstByte;
}

/** @param {Job} job */
function incompleteDownload(job) {
  return Object.assign(new Error("The download did not arrive whole."), {
    remedy: `Try again. If it still fails, \`hive reserve get ${job.id}\` names the cause.`,
  });
}

/**
 * @param {Blob} archive
 * @param {string} name
 */
function save(archive, name) {
  const href = URL.createObjectURL(archive);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_AFTER_MS);
}

/**
 * Build a download button for each node, so that one failing node does not block the others.
 *
 * @param {Job} job
 */
function nodeButtons(job) {
  const sources = job.history.flatMap(({ ranks }, n) =>
    ranks.map(({ node }, rank) => ({ node, rank, attempt: n + 1 }))
  );
  const nodes = [...new Map(sources.map((source) => [source.node, source])).values()];
  const buttons = nodes.map((source) =>
    button(`Only from ${source.node}`, () => downloadResults(job, source))
  );
  return nodes.length > 1 && h("div.actions", buttons);
}
