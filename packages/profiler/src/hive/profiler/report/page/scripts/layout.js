// Where each track lies on the screen, and the labels that fold it.
import { firstAbove } from "./tracks.js";
import { element } from "./format.js";

const LANE_HEIGHT = 18;
const GROUP_HEIGHT = 23;
const PADDING = 3;
const FOLDED_LANES = 8;
const LEGIBLE_LANES = 4;

/** A folded track's deep lanes are squeezed and not cut, so that its shape still shows. */
function edgesOf(track, top) {
  const lanes = track.lanes.length;
  const squeeze = track.open ? 1 : (FOLDED_LANES - LEGIBLE_LANES) / (lanes - LEGIBLE_LANES);
  return Array.from({ length: lanes + 1 }, (_, depth) => {
    const legible = Math.min(depth, LEGIBLE_LANES);
    return top + (legible + (depth - legible) * squeeze) * LANE_HEIGHT;
  });
}

export class Rows {
  constructor(tracks, labels, onChange) {
    this.onChange = onChange;
    this.groups = [];
    for (const track of tracks) {
      if (track.group !== this.groups.at(-1)?.name) {
        const group = { name: track.group, open: true, tracks: [] };
        labels.append(this.label(group, "group", group.name, true));
        this.groups.push(group);
      }
      const folds = track.lanes.length > FOLDED_LANES;
      // Samples have nothing to show but their deep stacks.
      track.open = !folds || (track.sampled && track === tracks[0]);
      labels.append(this.label(track, "track", track.title, folds));
      this.groups.at(-1).tracks.push(track);
    }
    this.place();
  }

  label(row, kind, text, folds) {
    row.label = document.createElement(folds ? "button" : "div");
    row.label.append(element("span", text));
    row.label.className = kind;
    row.label.title = text;
    if (folds) {
      row.label.addEventListener("click", () => {
        row.open = !row.open;
        this.place();
        this.onChange();
      });
    }
    return row.label;
  }

  place() {
    this.shown = [];
    this.height = 0;
    for (const group of this.groups) {
      this.append(group, GROUP_HEIGHT);
      for (const track of group.tracks) {
        track.label.hidden = !group.open;
        if (!group.open) continue;
        track.edges = edgesOf(track, this.height + PADDING);
        this.append(track, Math.round(track.edges.at(-1)) + PADDING - this.height);
        track.bottom = this.height;
        this.shown.push(track);
      }
    }
  }

  append(row, height) {
    row.label.style.height = `${height}px`;
    row.label.classList.toggle("tall", height > 3 * LANE_HEIGHT);
    if (row.label.tagName === "BUTTON") row.label.setAttribute("aria-expanded", row.open);
    this.height += height;
  }

  reveal(track) {
    track.open = true;
    this.groups.find((group) => group.name === track.group).open = true;
    this.place();
  }

  between(top, bottom) {
    return this.shown.filter((track) => track.bottom > top && track.edges[0] <= bottom);
  }

  laneAt(y) {
    const [track] = this.between(y, y);
    return { track, lane: track?.lanes[firstAbove(track.edges, y) - 1] };
  }
}
