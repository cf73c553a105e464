// Numbers and names, as people read them.

export const UNKNOWN = "–";

const collator = new Intl.Collator(undefined, { numeric: true });

/** Puts gpu2 before gpu10. */
export const byName = collator.compare;

export function number(value, digits = 0) {
  return value?.toLocaleString(undefined, { maximumFractionDigits: digits }) ?? UNKNOWN;
}

export function plural(count, noun) {
  return `${number(count, 1)} ${noun}${count === 1 ? "" : "s"}`;
}

export function measure(value, unit) {
  return Number.isFinite(value) ? `${number(value)}${unit}` : UNKNOWN;
}

/** In US dollars, as the command line has it. */
export function money(dollars) {
  if (!Number.isFinite(dollars)) return UNKNOWN;
  const digits = dollars > 0 && dollars < 0.1 ? 3 : 2;
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return `$${dollars.toLocaleString(undefined, options)}`;
}

export function memory(mib) {
  if (!Number.isFinite(mib)) return UNKNOWN;
  if (mib >= 2 ** 20) return `${number(mib / 2 ** 20, 1)} TiB`;
  return mib >= 1024 ? `${number(mib / 1024, 1)} GiB` : `${number(mib)} MiB`;
}

/** A GPU's number on its node: `3`, or `3:1` for a MIG slice. */
export function gpuNumber(gpu) {
  return Number.isInteger(gpu.mig_index) ? `${gpu.index}:${gpu.mig_index}` : `${gpu.index}`;
}

/** As a selector: `gpu01/[0-2],gpu02/3`. */
export function foldGpus(gpus) {
  return [...Map.groupBy(gpus, (gpu) => gpu.node)]
    .map(([node, own]) => {
      const numbers = foldNumbers(own.map(gpuNumber).sort(byName));
      return own.length > 1 ? `${node}/[${numbers}]` : `${node}/${numbers}`;
    })
    .join(",");
}

function foldNumbers(numbers) {
  const runs = [];
  for (const one of numbers) {
    if (Number(one) === Number(runs.at(-1)?.at(-1)) + 1) runs.at(-1).push(one);
    else runs.push([one]);
  }
  return runs.map((run) => (run.length > 1 ? `${run[0]}-${run.at(-1)}` : run[0])).join(",");
}

/** One of eight, always the same for a name. The styles turn it into colours. */
export function hueOf(name) {
  const hues = [250, 160, 305, 205, 350, 130, 275, 185];
  return hues[[...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 9973, 0) % 8];
}
