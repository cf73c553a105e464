// Computes the vertical position of each node and GPU in the grid, in pixels from the top.

/** @import { FleetNode, Gpu } from "../api-types.ts" */

/**
 * A vertical extent in pixels.
 *
 * @typedef {{ top: number, height: number }} Band
 */

/** The height of a node's heading. */
export const HEADING_HEIGHT = 32;
/** The height of a GPU's row, which is larger on a touch screen. */
export const ROW_HEIGHT = matchMedia("(pointer: coarse)").matches ? 38 : 30;

/** The positions of the nodes that pass the filters, and of their GPUs. */
export class Layout {
  /** @type {(Band & { node: FleetNode })[]} */
  sections = [];
  /** @type {{ gpu: Gpu, top: number }[]} */
  rows = [];
  height = 0;
  /** @type {Map<string, number>} */
  #rowOf = new Map();

  /** @param {FleetNode[]} nodes */
  constructor(nodes) {
    for (const node of nodes) {
      const height = HEADING_HEIGHT + node.gpus.length * ROW_HEIGHT;
      this.sections.push({ node, top: this.height, height });
      for (const [n, gpu] of node.gpus.entries()) {
        this.#rowOf.set(gpu.id, this.rows.length);
        this.rows.push({ gpu, top: this.height + HEADING_HEIGHT + n * ROW_HEIGHT });
      }
      this.height += height;
    }
  }

  /**
   * Return the index of a GPU's row, or undefined if the filters hide it.
   *
   * @param {Gpu} gpu
   */
  rowOf(gpu) {
    return this.#rowOf.get(gpu.id);
  }

  /**
   * Return the index of the row at this height, or else of the next row below, or else the last.
   *
   * @param {number} y
   */
  rowAt(y) {
    const row = this.rows.findIndex(({ top }) => y < top + ROW_HEIGHT);
    return row < 0 ? this.rows.length - 1 : row;
  }

  /**
   * Return the GPUs of two rows and of all rows between them.
   *
   * @param {number} first
   * @param {number} second
   */
  gpusBetween(first, second) {
    return this.rows.slice(Math.min(first, second), Math.max(first, second) + 1).map((row) =>
      row.gpu
    );
  }

  /**
   * Return the nodes' sections that lie at least partly between two heights.
   *
   * @param {number} from
   * @param {number} to
   */
  sectionsBetween(from, to) {
    return this.sections.filter(({ top, height }) => top < to && from < top + height);
  }

  /**
   * Return one band for each run of these GPUs whose rows touch.
   *
   * @param {Gpu[]} gpus
   */
  bands(gpus) {
    const tops = gpus.flatMap((gpu) => this.rowOf(gpu) ?? []).map((row) => this.rows[row].top);
    /** @type {Band[]} */
    const bands = [];
    for (const top of tops.sort((a, b) => a - b)) {
      const last = bands.at(-1);
      if (last && last.top + last.height === top) last.height += ROW_HEIGHT;
      else bands.push({ top, height: ROW_HEIGHT });
    }
    return bands;
  }
}
