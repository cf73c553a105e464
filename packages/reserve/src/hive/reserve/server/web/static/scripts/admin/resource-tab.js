// Listing, adding, changing and removing users, groups or rules, which all work alike.
import { get, isConflict, send } from "../api.js";
import { confirmDialog, formDialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { exactInput, field, textOf } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { merge } from "../merge.js";
import { button, empty, facts, notice } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";
import { agreeToCut } from "./cancellation-dialog.js";

/** The version of what does not exist. A change that sends it can only add. */
export const ABSENT = 0;

/**
 * A `kind` has its `noun`, a line `about` it, what it means that there is `none`, its `columns`, and
 * an `editor(old, known)` that gives the `fields` and `read(data)`. `known` is all the rules, with
 * whatever `load` adds. A kind may also `add` in its own way, have `more` buttons in each row, and
 * say what follows from its `removal`.
 */
export function collection(kind, signal) {
  const path = `${kind.noun}s`;
  const after = (work) => async () => {
    await work();
    await content.refresh();
  };
  function render(known) {
    const buttons = (one) => [
      kind.more?.(one, known, after),
      rowButton("Edit", one.name, after(() => edit(kind, one, known))),
      rowButton("Remove", one.name, after(() => remove(kind, one, known))),
    ];
    const [label, begin] = kind.add ?? [`Add a ${kind.noun}`, () => add(kind, known)];
    const columns = { Name: (one) => h("b", one.name), ...kind.columns(known), "": buttons };
    return h(
      "section.card",
      h(
        "header.row.spread",
        h("p.muted", kind.about),
        button(label, after(() => begin(known)), "primary"),
      ),
      known[path].length
        ? table(path, known[path], columns)
        : empty(`No ${path}`, h("p", kind.none)),
    );
  }
  const content = live({ load: () => load(kind), render, signal });
  return content.element;
}

async function load(kind) {
  const [rules, extra] = await Promise.all([get("rules"), kind.load?.()]);
  return { ...rules, ...extra };
}

export function versionOf(noun, { name }, known) {
  return known.versions[`${noun}:${name}`];
}

function add(kind, known) {
  const { fields, read } = kind.editor(null, known);
  async function onsubmit(data) {
    const name = textOf(data, "name");
    return amend("PUT", pathOf(kind, name), { ...(await read(data)), name }, ABSENT);
  }
  const name = field("Name", exactInput("name", { required: true, pattern: ".*\\S.*" }));
  const title = `Add a ${kind.noun}`;
  return formDialog({ title, content: [name, fields], action: "Save", onsubmit });
}

/** After a conflict the form shows the newer version, with the admin's own changes kept. */
function edit(kind, old, known) {
  const { name } = old;
  const content = h("div.stack");
  let editor, version, untouched;
  const typed = () => editor.read(new FormData(content.closest("form")));
  function show(thing, known, warning) {
    editor = kind.editor(thing, known);
    version = versionOf(kind.noun, thing, known);
    fill(content, warning, editor.fields);
  }
  async function onsubmit() {
    const mine = await typed();
    try {
      return await amend("PUT", pathOf(kind, name), { ...mine, name }, version);
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
    const [newer, now] = await reload(kind, name);
    const merged = merge(await untouched, mine, newer, ["hardware"]);
    const advice = "The form now shows that, with your own changes kept. Check it, and save again.";
    const warning = changedMeanwhile(kind, old, newer, now, advice);
    show(newer, now);
    [old, untouched] = [newer, typed()];
    show(merged, now, warning);
    warning.scrollIntoView({ block: "nearest" });
    return false;
  }
  show(old, known);
  const closed = formDialog({ title: `Edit ${name}`, content, action: "Save", onsubmit });
  untouched = typed();
  return closed;
}

function remove(kind, old, known) {
  const { name } = old;
  const warning = h("div.outcome");
  async function onsubmit() {
    try {
      return await amend("DELETE", pathOf(kind, name), undefined, versionOf(kind.noun, old, known));
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
    const [newer, now] = await reload(kind, name);
    fill(warning, changedMeanwhile(kind, old, newer, now, "Press Remove again to go ahead."));
    [old, known] = [newer, now];
    return false;
  }
  const content = [warning, h("p", kind.removal ?? "This cannot be undone.")];
  return confirmDialog(`Remove ${name}?`, content, "Remove", onsubmit);
}

/** Resolves to the thing as it is now, and all that is known. */
async function reload(kind, name) {
  const known = await load(kind);
  const found = known[`${kind.noun}s`].find((one) => one.name === name);
  if (found) return [found, known];
  throw new RangeError(
    `Someone has removed the ${kind.noun} “${name}” meanwhile, so nothing was changed. ` +
      "If it should exist, close this and add it anew.",
  );
}

/** A warning that shows the new value of each column that differs. */
function changedMeanwhile(kind, old, newer, known, advice) {
  const cells = (column) => [old, newer].map((one) => h("span", column(one) ?? "none"));
  const differing = Object.entries(kind.columns(known))
    .map(([label, column]) => [label, ...cells(column)])
    .filter(([, before, after]) => before.textContent !== after.textContent)
    .map(([label, , after]) => [label, after]);
  const parts = [
    h("p", `Someone has changed ${old.name} meanwhile, so your change was not made.`),
    differing.length > 0 && facts(Object.fromEntries(differing)),
    h("p", advice),
  ];
  return notice("bad", h("div.stack", parts));
}

function pathOf(kind, name) {
  return `${kind.noun}s/${encodeURIComponent(name)}`;
}

/** A change that would cut bookings is made only once the admin has seen every one of them. */
async function amend(method, path, body, version, cancel = []) {
  const { applied, cancels, cuts } = await send(method, path, body, { version, cancel });
  if (applied) return true;
  const agreed = await agreeToCut(cancels, cuts, "After this change, no grant allows:");
  return agreed && amend(method, path, body, version, cancels.map((booking) => booking.id));
}
