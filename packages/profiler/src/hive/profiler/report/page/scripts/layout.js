// Computes the vertical position of each track, and builds the labels that fold tracks and groups.
import { firstAbove } from "./tracks.js";
import { textElement } from "./format.js";

/** @import { Lane, Track } from "./tracks.js" */

/**
 * The tracks of one process or device, which fold together.
 *
 * @typedef {{ name: string, open: boolean, tracks: Track[] }} Group
 */

const LANE_HEIGHT = 18;
const GROUP_HEIGHT = 23;
const PADDING = 3;
const FOLDED_LANES = 8;
const LEGIBLE_LANES = 4;

/**
 * Return the top of each of a track's lanes, followed by the bottom of the last.
 *
 * A folded track's deep lanes are squeezed instead of hidden, so that its shape still shows.
 *
 * @param {Track} track
 * @param {number} top
 */
function edgesOf(track, top) {
  const lanes = track.lanes.length;
  const squeeze = track.open ? 1 : (FOLDED_LANES - LEGIBLE_LANES) / (lanes - LEGIBLE_LANES);
  return Array.from({ length: lanes + 1 }, (_, depth) => {
    const legible = Math.min(depth, LEGIBLE_LANES);
    return top + (legible + (depth - legible) * squeeze) * LANE_HEIGHT;
  });
}

/** The vertical layout of the groups and tracks. */
export class TrackLayout {
  /** @type {Group[]} */
  groups = [];
  /** @type {Track[]} */
  shown = [];
  height = 0;
  /** @type {Map<Group | Track, HTMLElement>} */
  #labels = new Map();

  /**
   * @param {Track[]} tracks
   * @param {HTMLElement} labels The container for the labels.
   * @param {() => void} onChange Called when the user folds or unfolds a row.
   */
  constructor(tracks, labels, onChange) {
    this.onChange = onChange;
    for (const track of tracks) {
      let group = this.groups.at(-1);
      if (group?.name !== track.group) {
        group = { name: track.group, open: true, tracks: [] };
        labels.append(this.#createLabel(group, "group", group.name, true));
        this.groups.push(group);
      }
      const folds = track.lanes.length > FOLDED_LANES;
      // A sampled track consists of deep stacks, so the first one starts unfolded.
      track.open = !folds || (track.sampled && track === tracks[0]);
      labels.append(this.#createLabel(track, "track", track.title, folds));
      group.tracks.push(track);
    }
    this.arrange();
  }

  /**
   * @param {Group | Track} row
   * @param {string} kind
   * @param {string} text
   * @param {boolean} folds
   */
  #createLabel(row, kind, text, folds) {
    const label = document.createElement(folds ? "button" : "div");
    label.append(textElement("span", text));
    label.className = kind;
    label.title = text;
    if (folds) {
      label.addEventListener("click", () => {
        row.open = !row.open;
        this.arrange();
        this.onChange();
      });
    }
    this.#labels.set(row, label);
    return label;
  }

  /** @param {Group | Track} row */
  #labelOf(row) {
    return /** @type {HTMLElement} */ (this.#labels.get(row));
  }

  /** Recompute every position, after a row was folded or unfolded. */
  arrange() {
    this.shown = [];
    this.height = 0;
    for (const group of this.groups) {
      this.#append(group, GROUP_HEIGHT);
      for (const track of group.tracks) {
        this.#labelOf(track).hidden = !group.open;
        if (!group.open) continue;
        track.edges = edgesOf(track, this.height + PADDING);
        this.#append(track, Math.round(track.edges[track.lanes.length]) + PADDING - this.height);
        track.bottom = this.height;
        this.shown.push(track);
      }
    }
  }

  /**
   * @param {Group | Track} row
   * @param {number} height
   */
  #append(row, height) {
    const label = this.#labelOf(row);
    label.style.height = `${height}px`;
    label.classList.toggle("tall", height > 3 * LANE_HEIGHT);
    if (label.tagName === "BUTTON") label.setAttribute("aria-expanded", String(row.open));
    this.height += height;
  }

  /**
   * Unfold a track and its group.
   *
   * @param {Track} track
   */
  reveal(track) {
    track.open = true;
    const group = this.groups.find(({ name }) => name === track.group);
    if (group) group.open = true;
    this.arrange();
  }

  /**
   * Return the visible tracks that lie at least partly between two heights.
   *
   * @param {number} top
   * @param {number} bottom
   */
  between(top, bottom) {
    return this.shown.filter((track) => track.bottom > top && track.edges[0] <= bottom);
  }

  /**
   * Return the track and the lane at a height, if there are any.
   *
   * @param {number} y
   * @returns {{ track?: Track, lane?: Lane }}
   */
  laneAt(y) {
    const [track] = this.between(y, y);
    return { track, lane: track?.lanes[firstAbove(track.edges, y) - 1] };
  }
}
