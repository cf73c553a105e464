// Carrying what a user has typed over to a newer version of what they are editing.

function same(one, other) {
  return JSON.stringify(one) === JSON.stringify(other);
}

/**
 * A three-way merge: `theirs`, with whatever `mine` has changed since `base`. Lists of names are
 * merged name by name, and objects key by key, except under the keys that are `whole`.
 */
export function merge(base, mine, theirs, whole = []) {
  if (same(base, mine)) return theirs;
  const all = [base, mine, theirs];
  if (all.every(isListOfNames)) {
    const kept = theirs.filter((name) => mine.includes(name) || !base.includes(name));
    return [...new Set([...kept, ...mine.filter((name) => !base.includes(name))])];
  }
  if (!all.every((one) => one?.constructor === Object)) return mine;
  const changed = Object.keys(mine).filter((key) => !same(base[key], mine[key]));
  const merged = (key) =>
    whole.includes(key) ? mine[key] : merge(base[key], mine[key], theirs[key], whole);
  return { ...theirs, ...Object.fromEntries(changed.map((key) => [key, merged(key)])) };
}

function isListOfNames(value) {
  return Array.isArray(value) && value.every((one) => typeof one === "string");
}
