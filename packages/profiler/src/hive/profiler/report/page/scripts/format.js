// Formats times and counts, and creates and finds elements. Every time in these scripts is in
// nanoseconds.

/** @type {[size: number, unit: string][]} */
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "us"], [1, "ns"]];

/**
 * Format a time with three digits, or with enough to tell it from one that is `resolution` away.
 *
 * @param {number} time
 * @param {number} [resolution]
 */
export function formatTime(time, resolution) {
  if (time === 0) return "0";
  const [size, unit] = UNITS.find(([size]) => Math.abs(time) >= size) ?? UNITS[UNITS.length - 1];
  const smallest = Math.max(resolution ?? Math.abs(time) / 100, 1);
  const decimals = Math.max(0, Math.ceil(-Math.log10(smallest / size) - 1e-9));
  return `${(time / size).toFixed(decimals)} ${unit}`;
}

/**
 * Format a count with its noun, such as `2 matches`.
 *
 * @param {number} count
 * @param {string} singular
 * @param {string} [plural]
 */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;
}

/**
 * Create an element that contains a text.
 *
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} text
 */
export function textElement(tag, text) {
  const created = document.createElement(tag);
  created.textContent = text;
  return created;
}

/**
 * Return the element with this id, or throw if the page has none of this type.
 *
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 */
export function byId(id, type) {
  const [match] = findAll(`#${id}`, type);
  if (!match) throw new TypeError(`The page has no ${type.name} with the id ${id}.`);
  return match;
}

/**
 * Return the elements of a type that match a selector.
 *
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [root]
 */
export function findAll(selector, type, root = document) {
  return [...root.querySelectorAll(selector)].filter(/** @returns {match is T} */ (match) =>
    match instanceof type
  );
}
