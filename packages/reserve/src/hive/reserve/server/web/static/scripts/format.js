// Formats numbers, sizes and GPU names for display.
import { isNumber, lastOf } from "./values.js";

/** @import { Gpu } from "./api-types.ts" */
/** @import { Maybe } from "./types.ts" */

/**
 * The part of a GPU's description that numbers it on its node.
 *
 * @typedef {Pick<Gpu, "index" | "mig_index">} GpuIndex
 */

/** The text that stands for a value that is not known. */
export const UNKNOWN = "–";

const collator = new Intl.Collator(undefined, { numeric: true });

/** Compare two names so that gpu2 comes before gpu10. */
export const byName = collator.compare;

/**
 * Format a number with at most `digits` decimals, or as a dash if it is unknown.
 *
 * @param {Maybe<number>} value
 * @param {number} [digits]
 */
export function number(value, digits = 0) {
  return value?.toLocaleString(undefined, { maximumFractionDigits: digits }) ?? UNKNOWN;
}

/**
 * Format a count with its noun, such as `2 GPUs`.
 *
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${number(count, 1)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Format a measurement with its unit, or as a dash if it is unknown.
 *
 * @param {Maybe<number>} value
 * @param {string} unit
 */
export function measure(value, unit) {
  return isNumber(value) ? `${number(value)}${unit}` : UNKNOWN;
}

/**
 * Format an amount in US dollars, as the command line does.
 *
 * @param {Maybe<number>} dollars
 */
export function money(dollars) {
  if (!isNumber(dollars)) return UNKNOWN;
  const digits = dollars > 0 && dollars < 0.1 ? 3 : 2;
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return `$${dollars.toLocaleString(undefined, options)}`;
}

/**
 * Format a size in MiB, GiB or TiB, whichever suits it.
 *
 * @param {Maybe<number>} mib
 */
export function memory(mib) {
  if (!isNumber(mib)) return UNKNOWN;
  if (mib >= 2 ** 20) return `${number(mib / 2 ** 20, 1)} TiB`;
  return mib >= 1024 ? `${number(mib / 1024, 1)} GiB` : `${number(mib)} MiB`;
}

/**
 * Return a GPU's number on its node: `3`, or `3:1` for a MIG slice.
 *
 * @param {GpuIndex} gpu
 */
export function gpuNumber(gpu) {
  return Number.isInteger(gpu.mig_index) ? `${gpu.index}:${gpu.mig_index}` : `${gpu.index}`;
}

/**
 * Return the selector that names one GPU, such as `gpu01/3`.
 *
 * @param {Gpu} gpu
 */
export function gpuName(gpu) {
  return `${gpu.node}/${gpuNumber(gpu)}`;
}

/**
 * Name several GPUs in one short selector, such as `gpu01/[0-2],gpu02/3`.
 *
 * @param {Gpu[]} gpus
 */
export function foldGpus(gpus) {
  return [...Map.groupBy(gpus, (gpu) => gpu.node)]
    .map(([node, nodeGpus]) => {
      const numbers = foldNumbers(nodeGpus.map(gpuNumber).sort(byName));
      return nodeGpus.length > 1 ? `${node}/[${numbers}]` : `${node}/${numbers}`;
    })
    .join(",");
}

/** @param {string[]} numbers */
function foldNumbers(numbers) {
  /** @type {string[][]} */
  const runs = [];
  for (const text of numbers) {
    if (Number(text) === Number(runs.at(-1)?.at(-1)) + 1) lastOf(runs).push(text);
    else runs.push([text]);
  }
  return runs.map((run) => (run.length > 1 ? `${run[0]}-${run.at(-1)}` : run[0])).join(",");
}

/**
 * Return one of eight hues, always the same one for a name. The styles make it a colour.
 *
 * @param {string} name
 */
export function hueOf(name) {
  const hues = [250, 160, 305, 205, 350, 130, 275, 185];
  let hash = 0;
  for (const letter of name) hash = (hash * 31 + (letter.codePointAt(0) ?? 0)) % 9973;
  return hues[hash % hues.length];
}
