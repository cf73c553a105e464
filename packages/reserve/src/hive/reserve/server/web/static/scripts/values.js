// Helpers that narrow a value's type, for values that may be missing or of any type.

/**
 * Return a value that must be present, or throw if it is not.
 *
 * @template T
 * @param {T | null | undefined} value
 * @returns {T}
 */
export function required(value) {
  if (value === null || value === undefined) throw new TypeError("A required value is missing.");
  return value;
}

/**
 * Return the last item of a list that is not empty.
 *
 * @template T
 * @param {T[]} items
 */
export function lastOf(items) {
  return items[items.length - 1];
}

/**
 * Return whether a value is a finite number, as opposed to null, undefined, NaN or infinite.
 *
 * @param {unknown} value
 * @returns {value is number}
 */
export function isNumber(value) {
  return Number.isFinite(value);
}

/**
 * Return whatever was thrown as an Error, which may have advice for the user in `remedy`.
 *
 * @param {unknown} thrown
 * @returns {Error & { remedy?: string | null }}
 */
export function asError(thrown) {
  return thrown instanceof Error ? thrown : new Error(String(thrown));
}

/**
 * Return whether a value is an object literal, as opposed to a list or a class's instance.
 *
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export function isPlainObject(value) {
  return value?.constructor === Object;
}
