// One node in the grid: its heading, its GPUs' labels, and what is booked on them.
import { describeGpus } from "../fleet.js";
import { ownersOn, staleBadge } from "../nodes/state.js";
import { link } from "../router.js";
import { session } from "../session.js";
import { now } from "../time/clock.js";
import { fill, h } from "../ui/dom.js";
import { simulatedBadge } from "../ui/parts.js";
import { gpuNumber, hueOf } from "../ui/words.js";
import { HEAD } from "./layout.js";

// Shares of the period. A narrower block has no room for its user, or for its title.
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
    fill(this.#track, entries.map((entry) => this.#blocks(entry)));
  }

  #blocks(entry) {
    const { period } = this.schedule;
    const share = period.shareOf(entry.end) - period.shareOf(entry.start);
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
  const [tone, title] = condition(device);
  const dot = h("i.dot", { class: tone });
  return h("div", { title }, dot, `${gpu.parent ? "MIG" : "GPU"} ${gpuNumber(gpu)}`);
}

function condition(device) {
  if (device?.error) return ["bad", device.error];
  if (!device?.processes) return [null, "What is on it now is unknown"];
  const owners = ownersOn(device);
  return owners ? ["busy", `In use by ${owners}`] : ["good", "Idle now"];
}
