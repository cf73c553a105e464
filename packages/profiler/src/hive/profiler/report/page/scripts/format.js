// Times and counts in words. Every time in these scripts is in nanoseconds.

const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]];

/** With three digits, or as many as tell it from a time that is `resolution` away. */
export function timeText(time, resolution) {
  if (time === 0) return "0";
  const [size, unit] = UNITS.find(([size]) => Math.abs(time) >= size) ?? UNITS.at(-1);
  const smallest = Math.max(resolution ?? Math.abs(time) / 100, 1);
  const decimals = Math.max(0, Math.ceil(-Math.log10(smallest / size) - 1e-9));
  return `${(time / size).toFixed(decimals)} ${unit}`;
}

export function counted(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

export function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}
