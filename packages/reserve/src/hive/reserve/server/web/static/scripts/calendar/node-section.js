// Draws one node in the grid: its heading, the labels of its GPUs, and its entries.
import { describeGpus } from "../fleet.js";
import { ownersOf, staleBadge } from "../nodes/status.js";
import { link } from "../router.js";
import { session } from "../session.js";
import { now } from "../time/clock.js";
import { fill, h, svg } from "../ui/dom.js";
import { simulatedBadge } from "../ui/components.js";
import { gpuNumber, hueOf } from "../format.js";
import { HEADING_HEIGHT, ROW_HEIGHT } from "./layout.js";

/** @import { Device, FleetNode, Gpu, NodeState } from "../api-types.ts" */
/** @import { Interval, Tone } from "../types.ts" */
/** @import { Entry } from "./entries.js" */
/** @import { Band, Layout } from "./layout.js" */
/** @import { TimelineCache } from "./timeline-cache.js" */

/** The width of the whole period in the coordinates of the slivers' SVG. */
const SVG_WIDTH = 1000;

// These are fractions of the period. A narrower entry is drawn as a sliver, without its user, or
// without its title.
const MIN_BLOCK_WIDTH = 1 / 80;
const MIN_LABEL_WIDTH = 1 / 34;
const MIN_TITLE_WIDTH = 1 / 14;

/** The part of the grid that belongs to one node. */
export class NodeSection {
  #head = h("div");
  #labels = h("div.labels");
  #track = h("div.track");
  /** @type {Entry[] | undefined} */
  #entries;

  /**
   * @param {Band & { node: FleetNode }} bounds
   * @param {Layout} layout
   * @param {TimelineCache} timeline
   */
  constructor({ node, top, height }, layout, timeline) {
    this.node = node;
    this.top = top;
    this.layout = layout;
    this.timeline = timeline;
    const style = { top: `${top}px`, height: `${height}px` };
    const head = h("div.node-head", this.#head);
    this.element = h(
      "div.node",
      { style, "data-node": node.name },
      head,
      this.#labels,
      this.#track,
    );
    this.draw();
  }

  /** Draw the heading and the labels, and the entries too if they have changed. */
  draw() {
    const { node, timeline } = this;
    const [entries, state] = [timeline.entriesOf(node.id), timeline.stateOf(node.id)];
    fill(
      this.#head,
      h("a", { href: link(["nodes", node.name]), tabindex: -1 }, node.name),
      simulatedBadge(node.gpus.some((gpu) => gpu.simulated)),
      state?.stale && staleBadge(state.reading?.taken_at),
      h("span.muted", describeGpus(node.gpus)),
    );
    fill(this.#labels, node.gpus.map((gpu) => gpuLabel(gpu, state)));
    this.element.ariaBusy = String(!entries);
    if (!entries || entries === this.#entries) return;
    this.#entries = entries;
    /** @param {Entry} entry */
    const isThin = (entry) => this.#widthOf(entry) < MIN_BLOCK_WIDTH;
    const wide = entries.filter((entry) => !isThin(entry));
    fill(
      this.#track,
      wide.map((entry) => this.#blocks(entry)),
      this.#slivers(entries.filter(isThin)),
    );
  }

  /** @param {Interval} interval */
  #widthOf({ start, end }) {
    return this.timeline.period.fractionOf(end) - this.timeline.period.fractionOf(start);
  }

  /**
   * Draw narrow entries as one SVG path for each colour, since thousands can be in view.
   *
   * @param {Entry[]} entries
   */
  #slivers(entries) {
    const { period } = this.timeline;
    /** @param {Entry} entry */
    const outline = (entry) =>
      this.layout.bands(entry.gpus).map(({ top, height }) => {
        const [x, y] = [
          period.fractionOf(entry.start) * SVG_WIDTH,
          top - this.top - HEADING_HEIGHT + 2,
        ];
        const width = Math.max(this.#widthOf(entry) * SVG_WIDTH - 1, 1);
        return `M${x} ${y}h${width}v${height - 5}h${-width}z`;
      });
    /** @param {Entry[]} group */
    const path = (group) =>
      svg("path", {
        class: classOf(group[0]),
        style: { "--hue": hueOf(group[0].user ?? "") },
        d: group.flatMap(outline).join(""),
      });
    const byColour = Map.groupBy(entries, (entry) => classOf(entry) + hueOf(entry.user ?? ""));
    const frame = {
      viewBox: `0 0 ${SVG_WIDTH} ${this.node.gpus.length * ROW_HEIGHT}`,
      preserveAspectRatio: "none",
    };
    return entries.length > 0 && svg("svg.slivers", frame, [...byColour.values()].map(path));
  }

  /** @param {Entry} entry */
  #blocks(entry) {
    const { period } = this.timeline;
    const width = this.#widthOf(entry);
    return this.layout.bands(entry.gpus).map(({ top, height }) => {
      const block = h(
        "div.block",
        {
          class: classOf(entry),
          "data-booking": entry.booking,
          style: {
            ...period.styleOf(entry),
            top: `${top - this.top - HEADING_HEIGHT}px`,
            height: `${height}px`,
          },
        },
        width > MIN_LABEL_WIDTH &&
          h(
            "span",
            h("b", entry.user ?? entry.reason),
            " ",
            width > MIN_TITLE_WIDTH && entry.title,
          ),
      );
      if (entry.user) block.style.setProperty("--hue", String(hueOf(entry.user)));
      block.classList.toggle("over", entry.end <= now());
      return block;
    });
  }
}

/** @param {Entry} entry */
function classOf({ user }) {
  if (!user) return "closed";
  return user === session.me?.name ? "own-booking" : "other-booking";
}

/**
 * @param {Gpu} gpu
 * @param {NodeState | undefined} state
 */
function gpuLabel(gpu, state) {
  const device = state?.stale ? undefined : state?.reading?.devices.find(({ id }) => id === gpu.id);
  const [tone, description] = describeDevice(device);
  const title = [description, device?.warning].filter(Boolean).join("\n");
  const dot = h("i.dot", { class: tone });
  return h("div", { title }, dot, `${gpu.parent ? "MIG" : "GPU"} ${gpuNumber(gpu)}`);
}

/**
 * @param {Device | undefined} device
 * @returns {[Tone | null, string]}
 */
function describeDevice(device) {
  if (device?.error) return ["bad", device.error];
  if (!device?.processes) return [null, "It is unknown what runs on it now"];
  const owners = ownersOf(device.processes);
  return owners ? ["busy", `In use by ${owners}`] : ["good", "Idle now"];
}
