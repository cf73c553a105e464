// Where each track lies on the screen, and the labels that fold it.
import { element } from "./words.js";

const LANE_HEIGHT = 18;
const GROUP_HEIGHT = 23;
const PADDING = 3;
const FOLDED_HEIGHT = 8 * LANE_HEIGHT;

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
      const folds = track.lanes.length * LANE_HEIGHT > FOLDED_HEIGHT;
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
        // A folded track is squeezed and not cut, so that its shape still shows.
        const lanes = track.lanes.length;
        track.laneHeight = track.open ? LANE_HEIGHT : FOLDED_HEIGHT / lanes;
        track.top = this.height + PADDING;
        this.append(track, Math.round(lanes * track.laneHeight) + 2 * PADDING);
        track.bottom = this.height;
        this.shown.push(track);
      }
    }
  }

  append(row, height) {
    row.label.style.height = `${height}px`;
    if (row.label.tagName === "BUTTON") row.label.setAttribute("aria-expanded", row.open);
    this.height += height;
  }

  reveal(track) {
    track.open = true;
    this.groups.find((group) => group.name === track.group).open = true;
    this.place();
  }

  between(top, bottom) {
    return this.shown.filter((track) => track.bottom > top && track.top < bottom);
  }

  laneAt(y) {
    const [track] = this.between(y, y);
    return { track, lane: track?.lanes[Math.floor((y - track.top) / track.laneHeight)] };
  }
}
