// What is said about a box.
import { counted, timeText } from "./format.js";

export function describe({ track, row }, { names, kinds }) {
  const [duration, events] = [track.duration[row], track.events[row]];
  const [, kind] = kinds[track.kind[row]];
  const when = `${timeText(duration)}, from ${timeText(track.start[row], duration / 10)}`;
  const where = `${track.group} · ${track.title}`;
  if (events > 1) {
    const what = `They fill ${track.busy[row]}% of it. Mostly: ${kind}`;
    return { title: counted(events, "short event"), lines: [when, what, where] };
  }
  const what = track.sampled ? `${kind}, from stack samples` : kind;
  return { title: names[track.name[row]] || "(no name)", lines: [`${when} · ${what}`, where] };
}
