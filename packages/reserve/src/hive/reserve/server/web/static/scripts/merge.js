// Carries a user's edits over to a newer version of the record that they are editing.
import { isPlainObject } from "./values.js";

/**
 * @param {unknown} a
 * @param {unknown} b
 */
function isEqual(a, b) {
  return JSON.stringify(a) === JSON.stringify(b);
}

/**
 * Return `latest` with the changes that `edited` has made to `base`: a three-way merge.
 *
 * Lists of names are merged name by name, and objects key by key.
 *
 * @template T
 * @param {unknown} base
 * @param {unknown} edited
 * @param {T} latest
 * @param {string[]} [atomicKeys] Keys whose value is taken from `edited` as a whole if it was
 *   changed.
 */
export function merge(base, edited, latest, atomicKeys = []) {
  return /** @type {T} */ (mergeValues(base, edited, latest, atomicKeys));
}

/**
 * @param {unknown} base
 * @param {unknown} edited
 * @param {unknown} latest
 * @param {string[]} atomicKeys
 * @returns {unknown}
 */
function mergeValues(base, edited, latest, atomicKeys) {
  if (isEqual(base, edited)) return latest;
  if (isListOfNames(base) && isListOfNames(edited) && isListOfNames(latest)) {
    const kept = latest.filter((name) => edited.includes(name) || !base.includes(name));
    return [...new Set([...kept, ...edited.filter((name) => !base.includes(name))])];
  }
  if (!isPlainObject(base) || !isPlainObject(edited) || !isPlainObject(latest)) return edited;
  const merged = { ...latest };
  for (const [key, value] of Object.entries(edited)) {
    if (isEqual(base[key], value)) continue;
    merged[key] = atomicKeys.includes(key)
      ? value
      : mergeValues(base[key], value, latest[key], atomicKeys);
  }
  return merged;
}

/**
 * @param {unknown} value
 * @returns {value is string[]}
 */
function isListOfNames(value) {
  return Array.isArray(value) && value.every((item) => typeof item === "string");
}
