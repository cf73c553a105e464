// Describes a box of the timeline, for the tooltip and the selection panel.
import { formatCount, formatTime } from "./format.js";

/** @import { Box, TimelineData } from "./tracks.js" */

/**
 * Return a box's title, and lines with its time, its kind and its track.
 *
 * @param {Box} box
 * @param {Pick<TimelineData, "names" | "kinds">} data
 */
export function describe({ track, row }, { names, kinds }) {
  const [duration, events] = [track.duration[row], track.events[row]];
  const [, kind] = kinds[track.kind[row]];
  const when = `${formatTime(duration)}, from ${formatTime(track.start[row], duration / 10)}`;
  const where = `${track.group} · ${track.title}`;
  if (events > 1) {
    const what = `They fill ${track.busy[row]}% of this block. Mostly: ${kind}`;
    return { title: formatCount(events, "short event"), lines: [when, what, where] };
  }
  const what = track.sampled ? `${kind}, from stack samples` : kind;
  return { title: names[track.name[row]] || "(no name)", lines: [`${when} · ${what}`, where] };
}
