// Where each node and GPU lies, from the top, in pixels. Only those in sight are ever drawn.

export const HEAD = 32;
export const ROW = matchMedia("(pointer: coarse)").matches ? 38 : 30;

export class Layout {
  sections = [];
  rows = [];
  height = 0;
  #rowOf = new Map();

  constructor(nodes) {
    for (const node of nodes) {
      const height = HEAD + node.gpus.length * ROW;
      this.sections.push({ node, top: this.height, height });
      for (const [n, gpu] of node.gpus.entries()) {
        this.#rowOf.set(gpu.id, this.rows.length);
        this.rows.push({ gpu, top: this.height + HEAD + n * ROW });
      }
      this.height += height;
    }
  }

  /** Undefined for a GPU that the filters hide. */
  rowOf(gpu) {
    return this.#rowOf.get(gpu.id);
  }

  /** The row at this height, or else the next below it, or else the last. */
  rowAt(y) {
    const row = this.rows.findIndex(({ top }) => y < top + ROW);
    return row < 0 ? this.rows.length - 1 : row;
  }

  gpusBetween(one, other) {
    return this.rows.slice(Math.min(one, other), Math.max(one, other) + 1).map((row) => row.gpu);
  }

  sectionsBetween(from, to) {
    return this.sections.filter(({ top, height }) => top < to && from < top + height);
  }

  /** A `top` and a `height` for each run of these GPUs whose rows touch. */
  bands(gpus) {
    const tops = gpus.map((gpu) => this.rows[this.rowOf(gpu)]?.top).filter(Number.isFinite);
    const bands = [];
    for (const top of tops.sort((a, b) => a - b)) {
      const last = bands.at(-1);
      if (last && last.top + last.height === top) last.height += ROW;
      else bands.push({ top, height: ROW });
    }
    return bands;
  }
}
