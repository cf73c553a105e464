// One node in the grid: its heading, its GPUs' labels, and what is booked on them.
import { describeGpus } from "../fleet.js";
import { ownersOn, staleBadge } from "../nodes/status.js";
import { link } from "../router.js";
import { session } from "../session.js";
import { now } from "../time/clock.js";
import { fill, h, svg } from "../ui/dom.js";
import { simulatedBadge } from "../ui/components.js";
import { gpuNumber, hueOf } from "../format.js";
import { HEAD, ROW } from "./layout.js";

/** Across the period, in the drawing of slivers. */
const UNITS = 1000;

// Shares of the period. What is narrower is a sliver, or has no room for its user or its title.
const NARROWEST_BLOCK = 1 / 80;
const NARROWEST_LABELLED = 1 / 34;
const NARROWEST_TITLED = 1 / 14;

export class Section {
  #head = h("div");
  #labels = h("div.labels");
  #track = h("div.track");
  #entries;

  constructor({ node, top, height }, layout, schedule) {
    Object.assign(this, { node, top, layout, schedule });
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

  draw() {
    const { node, schedule } = this;
    const [entries, state] = [schedule.entriesOf(node.id), schedule.stateOf(node.id)];
    fill(
      this.#head,
      h("a", { href: link(["nodes", node.name]), tabindex: -1 }, node.name),
      simulatedBadge(node.gpus.some((gpu) => gpu.simulated)),
      state?.stale && staleBadge(state.reading?.taken_at),
      h("span.muted", describeGpus(node.gpus)),
    );
    fill(this.#labels, node.gpus.map((gpu) => label(gpu, state)));
    this.element.ariaBusy = !entries;
    if (entries === this.#entries) return;
    this.#entries = entries;
    const isThin = (entry) => this.#shareOf(entry) < NARROWEST_BLOCK;
    const wide = entries.filter((entry) => !isThin(entry));
    fill(
      this.#track,
      wide.map((entry) => this.#blocks(entry)),
      this.#slivers(entries.filter(isThin)),
    );
  }

  #shareOf({ start, end }) {
    return this.schedule.period.shareOf(end) - this.schedule.period.shareOf(start);
  }

  /** Thousands of them can be in sight, so all of one colour are one path. */
  #slivers(entries) {
    const { period } = this.schedule;
    const outline = (entry) =>
      this.layout.bands(entry.gpus).map(({ top, height }) => {
        const [x, y] = [period.shareOf(entry.start) * UNITS, top - this.top - HEAD + 2];
        const width = Math.max(this.#shareOf(entry) * UNITS - 1, 1);
        return `M${x} ${y}h${width}v${height - 5}h${-width}z`;
      });
    const path = (own) =>
      svg("path", {
        class: lookOf(own[0]),
        style: { "--hue": hueOf(own[0].user ?? "") },
        d: own.flatMap(outline).join(""),
      });
    const byColour = Map.groupBy(entries, (one) => lookOf(one) + hueOf(one.user ?? ""));
    const frame = {
      viewBox: `0 0 ${UNITS} ${this.node.gpus.length * ROW}`,
      preserveAspectRatio: "none",
    };
    return entries.length > 0 && svg("svg.slivers", frame, [...byColour.values()].map(path));
  }

  #blocks(entry) {
    const { period } = this.schedule;
    const share = this.#shareOf(entry);
    return this.layout.bands(entry.gpus).map(({ top, height }) => {
      const block = h(
        "div.block",
        {
          class: lookOf(entry),
          "data-booking": entry.booking,
          style: {
            ...period.place(entry),
            top: `${top - this.top - HEAD}px`,
            height: `${height}px`,
          },
        },
        share > NARROWEST_LABELLED &&
          h(
            "span",
            h("b", entry.user ?? entry.reason),
            " ",
            share > NARROWEST_TITLED && entry.title,
          ),
      );
      if (entry.user) block.style.setProperty("--hue", hueOf(entry.user));
      block.classList.toggle("over", entry.end <= now());
      return block;
    });
  }
}

function lookOf({ user }) {
  if (!user) return "closed";
  return user === session.me?.name ? "mine" : "theirs";
}

function label(gpu, state) {
  const device = state?.stale === false && state.reading.devices.find(({ id }) => id === gpu.id);
  const [tone, words] = condition(device);
  const title = [words, device?.warning].filter(Boolean).join("\n");
  const dot = h("i.dot", { class: tone });
  return h("div", { title }, dot, `${gpu.parent ? "MIG" : "GPU"} ${gpuNumber(gpu)}`);
}

function condition(device) {
  if (device?.error) return ["bad", device.error];
  if (!device?.processes) return [null, "What is on it now is unknown"];
  const owners = ownersOn(device);
  return owners ? ["busy", `In use by ${owners}`] : ["good", "Idle now"];
}
