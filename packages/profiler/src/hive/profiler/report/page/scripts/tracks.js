// Unpacks and indexes the timeline's data. A track is a thread or a stream, and a lane holds a
// track's boxes at one depth.

/**
 * A track as the report stores it. Each list has one value for each box, and a box's index in them
 * is its row.
 *
 * @typedef {object} TrackColumns
 * @property {string} group
 * @property {string} title
 * @property {number | null} rank
 * @property {boolean} sampled Whether the boxes come from stack samples.
 * @property {number[]} name An index into the timeline's names.
 * @property {number[]} kind An index into the timeline's kinds.
 * @property {number[]} depth
 * @property {number[]} duration
 * @property {number[]} events More than 1 for a block of short events that were joined.
 * @property {number[]} busy The percentage of the box that its events fill.
 */

/**
 * What the scripts add to a track.
 *
 * @typedef {object} TrackState
 * @property {Float64Array} start
 * @property {Lane[]} lanes
 * @property {Lane[]} [matches] The lanes of the boxes that match the search.
 * @property {boolean} open Whether the track is unfolded.
 * @property {number[]} edges The top of each lane in pixels, and then the bottom of the last.
 * @property {number} bottom
 */

/**
 * A thread or a stream, with its boxes.
 *
 * @typedef {TrackColumns & TrackState} Track
 */

/**
 * One event, or one block of short events.
 *
 * @typedef {{ track: Track, row: number }} Box
 */

/**
 * A box with its start time.
 *
 * @typedef {Box & { start: number }} TimedBox
 */

/**
 * Everything that the timeline draws.
 *
 * @typedef {object} TimelineData
 * @property {number} length
 * @property {[number, number] | null} inFull The interval in which every event has its own box, if
 *   others were joined.
 * @property {[colour: string, label: string][]} kinds
 * @property {string[]} names
 * @property {Track[]} tracks
 */

/** The kind of the events that are training steps. */
export const STEP = 0;

/**
 * Return the first index in [low, high) of a sorted list whose value exceeds `limit`, or `high`.
 *
 * @param {ArrayLike<number>} values
 * @param {number} limit
 * @param {number} low
 * @param {number} high
 */
export function firstAbove(values, limit, low = 0, high = values.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/**
 * The boxes at one depth of a track, indexed so that drawing needs one binary search for each
 * pixel.
 *
 * For each box, `latestEnd` has the latest end so far, and `busyBefore` the busy time before it.
 */
export class Lane {
  /**
   * @param {Track} track
   * @param {number[]} rows
   */
  constructor(track, rows) {
    this.rows = rows;
    this.start = new Float64Array(rows.length);
    this.latestEnd = new Float64Array(rows.length);
    this.busyBefore = new Float64Array(rows.length + 1);
    rows.forEach((row, index) => {
      const duration = track.duration[row];
      this.start[index] = track.start[row];
      this.latestEnd[index] = Math.max(
        track.start[row] + duration,
        index ? this.latestEnd[index - 1] : 0,
      );
      this.busyBefore[index + 1] = this.busyBefore[index] + (duration * track.busy[row]) / 100;
    });
  }

  /**
   * Return the row of the box at a time, or of the nearest box within `slack` of it.
   *
   * @param {number} time
   * @param {number} slack
   */
  rowNear(time, slack) {
    const next = firstAbove(this.latestEnd, time);
    const ahead = next < this.rows.length ? Math.max(this.start[next] - time, 0) : Infinity;
    const behind = next ? time - this.latestEnd[next - 1] : Infinity;
    if (Math.min(ahead, behind) > slack) return undefined;
    return this.rows[ahead <= behind ? next : next - 1];
  }
}

/**
 * Sort the boxes that pass a test into lanes. A depth with no such box is a hole in the list.
 *
 * @param {Track} track
 * @param {(row: number) => boolean} predicate
 */
export function lanesOf(track, predicate) {
  /** @type {number[][]} */
  const rows = [];
  track.depth.forEach((depth, row) => {
    if (predicate(row)) (rows[depth] ??= []).push(row);
  });
  return rows.map((laneRows) => new Lane(track, laneRows));
}

/**
 * Return the events of all tracks that pass a test, in order of time. Joined blocks are skipped.
 *
 * @param {Track[]} tracks
 * @param {(track: Track, row: number) => boolean} predicate
 */
export function eventsWhere(tracks, predicate) {
  /** @type {TimedBox[]} */
  const boxes = [];
  for (const track of tracks) {
    track.events.forEach((events, row) => {
      if (events === 1 && predicate(track, row)) {
        boxes.push({ track, row, start: track.start[row] });
      }
    });
  }
  return boxes.sort((a, b) => a.start - b.start);
}

/**
 * Decode the timeline's data from deflated JSON in Base64, and index its tracks.
 *
 * @param {string} base64
 * @returns {Promise<TimelineData>}
 */
export async function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  /** @type {Omit<TimelineData, "tracks"> & { tracks: (TrackColumns & { delay: number[] })[] }} */
  const data = await new Response(stream).json();
  const tracks = data.tracks.map(({ delay, ...columns }) => {
    // Each start is stored as the time since the previous one, which compresses better.
    let time = 0;
    const start = Float64Array.from(delay, (gap) => (time += gap));
    /** @type {Track} */
    const track = { ...columns, start, lanes: [], open: true, edges: [], bottom: 0 };
    track.lanes = lanesOf(track, () => true);
    return track;
  });
  return { ...data, tracks };
}
