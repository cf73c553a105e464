// The timeline's data. A track is a thread or a stream, and a lane its boxes at one depth.

export const STEP = 0;

/** The first place in [low, high) of a rising list whose value exceeds `limit`, else `high`. */
export function firstAbove(values, limit, low = 0, high = values.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Indexed so that drawing costs a search for each pixel, however many boxes lie in it. */
export class Lane {
  constructor(track, rows) {
    this.rows = rows;
    this.start = new Float64Array(rows.length);
    this.reach = new Float64Array(rows.length);
    this.busyBefore = new Float64Array(rows.length + 1);
    rows.forEach((row, place) => {
      const duration = track.duration[row];
      this.start[place] = track.start[row];
      this.reach[place] = Math.max(track.start[row] + duration, place ? this.reach[place - 1] : 0);
      this.busyBefore[place + 1] = this.busyBefore[place] + (duration * track.busy[row]) / 100;
    });
  }

  /** The row of the box at a time, or of the nearest within `slack` of it. */
  rowNear(time, slack) {
    const next = firstAbove(this.reach, time);
    const ahead = next < this.rows.length ? Math.max(this.start[next] - time, 0) : Infinity;
    const behind = next ? time - this.reach[next - 1] : Infinity;
    if (Math.min(ahead, behind) > slack) return undefined;
    return this.rows[ahead <= behind ? next : next - 1];
  }
}

export function lanesOf(track, wanted) {
  const rows = [];
  track.depth.forEach((depth, row) => {
    if (wanted(row)) (rows[depth] ??= []).push(row);
  });
  return rows.map((ofDepth) => new Lane(track, ofDepth));
}

/** Each event of all tracks that passes a test, in order of time. Blocks are not events. */
export function eventsWhere(tracks, wanted) {
  const found = [];
  for (const track of tracks) {
    track.events.forEach((events, row) => {
      if (events === 1 && wanted(track, row)) found.push({ track, row, start: track.start[row] });
    });
  }
  return found.sort((a, b) => a.start - b.start);
}

export async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let place = 0; place < text.length; place++) bytes[place] = text.charCodeAt(place);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = await new Response(stream).json();
  for (const track of data.tracks) {
    let time = 0;
    track.start = Float64Array.from(track.delay, (delay) => (time += delay));
    track.lanes = lanesOf(track, () => true);
    delete track.delay;
  }
  return data;
}
