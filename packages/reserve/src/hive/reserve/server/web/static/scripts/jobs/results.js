// Saving a job's results.
import { getFile, send } from "../api.js";
import { session } from "../session.js";
import { openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { button, problem } from "../ui/components.js";
import { toast } from "../ui/popups.js";

const SAVING_TAKES_MS = 60_000;

/** Save one archive with the results of every node, or with `only` those of one. */
export async function downloadResults(job, only) {
  const which = only ? { rank: only.rank, attempt: only.attempt } : {};
  toast("Fetching the results. Keep this tab open until they are saved.");
  try {
    const archive = await getFile(`jobs/${job.id}/results?${new URLSearchParams(which)}`);
    if (await isEmpty(archive)) {
      const where = only ? `on ${only.node}` : "in its folder";
      toast(`Job ${job.id} has left no files ${where}, or they have been removed since.`);
    } else {
      save(archive, only ? `job-${job.id}-${only.node}.tar.gz` : `job-${job.id}.tar.gz`);
    }
    // The results are saved by now. Without this record, they are only named once more.
    await send("POST", `jobs/${job.id}/results/fetched`, which).catch(() => null);
  } catch (error) {
    if (!session.me) return;
    toast("Nothing was saved.");
    const cause = "reason" in error && error.reason !== "no-answer" ? error : brokenOff(job);
    openDialog("The results were not saved", problem(cause), !only && byNode(job));
  }
}

/**
 * Resolve to whether the archive has no files. It is read up to its checksum, since a proxy may
 * pass on a download that broke off as if it were whole.
 */
async function isEmpty(archive) {
  let firstByte;
  const reader = new WritableStream({ write: (chunk) => void (firstByte ??= chunk[0]) });
  await archive.stream().pipeThrough(new DecompressionStream("gzip")).pipeTo(reader);
  return !firstByte;
}

function brokenOff(job) {
  return {
    message: "The download did not arrive whole.",
    remedy: `Try again. If it still fails, \`hive reserve get ${job.id}\` names the cause.`,
  };
}

function save(archive, name) {
  const href = URL.createObjectURL(archive);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_TAKES_MS);
}

/** Offer each node's results alone, so that one that fails holds back no other's. */
function byNode(job) {
  const ranks = job.attempts.flatMap(({ places }, n) =>
    places.map(({ node }, rank) => ({ node, rank, attempt: n + 1 }))
  );
  const nodes = [...new Map(ranks.map((one) => [one.node, one])).values()];
  const offer = (one) => button(`Only from ${one.node}`, () => downloadResults(job, one));
  return nodes.length > 1 && h("div.actions", nodes.map(offer));
}
