// The tab that lists, adds, edits and removes one kind of resource: users, groups or rules.
import { get, isConflict, send } from "../api.js";
import { confirmDialog, formDialog } from "../ui/dialogs.js";
import { fill, h } from "../ui/dom.js";
import { exactInput, field, textOf } from "../ui/forms.js";
import { liveView } from "../ui/live.js";
import { merge } from "../merge.js";
import { button, emptyState, factList, notice } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";
import { confirmCancellations } from "./cancellation-dialog.js";
import { required } from "../values.js";

/** @import { ResourceFields, Resources, Rules } from "../api-types.ts" */
/** @import { Action, Child } from "../types.ts" */
/** @import { Columns } from "../ui/tables.js" */

/**
 * The form for one resource.
 *
 * @template {keyof Resources} K
 * @typedef {object} ResourceEditor
 * @property {Child} fields
 * @property {(data: FormData) => ResourceFields[K] | Promise<ResourceFields[K]>} read
 */

/**
 * What is particular to one kind of resource. The `context` that its functions receive is all the
 * rules, together with whatever `load` returns.
 *
 * @template {keyof Resources} K
 * @template Extra
 * @typedef {object} ResourceKind
 * @property {K} noun
 * @property {string} description The sentence above the table.
 * @property {string} [emptyText] What it means that there are none.
 * @property {string} [removalWarning] What follows from removing one.
 * @property {() => Promise<Extra>} [load]
 * @property {(context: Rules & Extra) => Columns<Resources[K]>} columns
 * @property {(old: Resources[K] | null, context: Rules & Extra) => ResourceEditor<K>} editor
 * @property {[string, (context: Rules & Extra) => unknown]} [add] The label and the action of a
 *   button that replaces the usual Add button.
 * @property {(resource: Resources[K], context: Rules & Extra, thenRefresh: Refresher) => Child} [rowActions]
 */

/**
 * Wraps an action so that the table is reloaded after it.
 *
 * @typedef {(work: Action) => Action} Refresher
 */

/** The version of a resource that does not exist. A request with it can only create one. */
export const ABSENT = 0;

/**
 * Build the tab for one kind of resource.
 *
 * @template {keyof Resources} K
 * @template [Extra=unknown]
 * @param {ResourceKind<K, Extra>} kind
 * @param {AbortSignal} signal
 */
export function resourceTab(kind, signal) {
  const plural = `${kind.noun}s`;
  /** @type {Refresher} */
  const thenRefresh = (work) => async () => {
    await work();
    await content.refresh();
  };
  /** @param {Rules & Extra} context */
  function render(context) {
    /** @param {Resources[K]} resource */
    const buttons = (resource) => [
      kind.rowActions?.(resource, context, thenRefresh),
      rowButton("Edit", resource.name, thenRefresh(() => edit(kind, resource, context))),
      rowButton("Remove", resource.name, thenRefresh(() => remove(kind, resource, context))),
    ];
    const [label, onadd] = kind.add ?? [`Add a ${kind.noun}`, () => add(kind, context)];
    const resources = resourcesOf(kind.noun, context);
    /** @type {Columns<Resources[K]>} */
    const columns = {
      Name: (resource) => h("b", resource.name),
      ...kind.columns(context),
      "": buttons,
    };
    return h(
      "section.card",
      h(
        "header.row.spread",
        h("p.muted", kind.description),
        button(label, thenRefresh(() => onadd(context)), "primary"),
      ),
      resources.length
        ? table(plural, resources, columns)
        : emptyState(`No ${plural}`, h("p", kind.emptyText)),
    );
  }
  const content = liveView({ load: () => load(kind), render, signal });
  return content.element;
}

/**
 * @template {keyof Resources} K
 * @template Extra
 * @param {ResourceKind<K, Extra>} kind
 */
async function load(kind) {
  const [rules, extra] = await Promise.all([get("rules"), kind.load?.()]);
  return /** @type {Rules & Extra} */ ({ ...rules, ...extra });
}

/**
 * @template {keyof Resources} K
 * @param {K} noun
 * @param {Rules} rules
 */
function resourcesOf(noun, rules) {
  return /** @type {Resources[K][]} */ (rules[`${noun}s`]);
}

/**
 * Return a resource's version, which a change must send to show that it is up to date.
 *
 * @param {keyof Resources} noun
 * @param {{ name: string }} resource
 * @param {Rules} context
 */
export function versionOf(noun, { name }, context) {
  return context.versions[`${noun}:${name}`];
}

/**
 * @template {keyof Resources} K
 * @template Extra
 * @param {ResourceKind<K, Extra>} kind
 * @param {Rules & Extra} context
 */
function add(kind, context) {
  const { fields, read } = kind.editor(null, context);
  /** @param {FormData} data */
  async function onsubmit(data) {
    return saveOrDelete(kind.noun, textOf(data, "name") ?? "", await read(data), ABSENT);
  }
  const name = field("Name", exactInput("name", { required: true, pattern: ".*\\S.*" }));
  const title = `Add a ${kind.noun}`;
  return formDialog({ title, content: [name, fields], action: "Save", onsubmit });
}

/**
 * Open the form that edits a resource.
 *
 * After a conflict, the form shows the newer version with the admin's own changes kept.
 *
 * @template {keyof Resources} K
 * @template Extra
 * @param {ResourceKind<K, Extra>} kind
 * @param {Resources[K]} old
 * @param {Rules & Extra} context
 */
function edit(kind, old, context) {
  const { name } = old;
  const content = h("div.stack");
  /** @type {ResourceEditor<K>} */
  let editor;
  /** @type {number} */
  let version;
  /** @type {ReturnType<typeof readForm>} */
  let initialValues;
  const readForm = () => editor.read(new FormData(required(content.closest("form"))));
  /**
   * @param {Resources[K]} resource
   * @param {Rules & Extra} context
   * @param {Child} [warning]
   */
  function show(resource, context, warning) {
    editor = kind.editor(resource, context);
    version = versionOf(kind.noun, resource, context);
    fill(content, warning, editor.fields);
  }
  async function onsubmit() {
    const edited = await readForm();
    try {
      return await saveOrDelete(kind.noun, name, edited, version);
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
    const [newer, newContext] = await reload(kind, name);
    const merged = merge(await initialValues, edited, newer, ["hardware"]);
    const advice =
      "The form now shows the new version, with your own changes kept. Check it, and save again.";
    const warning = conflictWarning(kind, old, newer, newContext, advice);
    show(newer, newContext);
    [old, initialValues] = [newer, readForm()];
    show(merged, newContext, warning);
    warning.scrollIntoView({ block: "nearest" });
    return false;
  }
  show(old, context);
  const closed = formDialog({ title: `Edit ${name}`, content, action: "Save", onsubmit });
  initialValues = readForm();
  return closed;
}

/**
 * @template {keyof Resources} K
 * @template Extra
 * @param {ResourceKind<K, Extra>} kind
 * @param {Resources[K]} old
 * @param {Rules & Extra} context
 */
function remove(kind, old, context) {
  const { name } = old;
  const warning = h("div.feedback");
  async function onsubmit() {
    try {
      return await saveOrDelete(kind.noun, name, null, versionOf(kind.noun, old, context));
    } catch (error) {
      if (!isConflict(error)) throw error;
    }
    const [newer, newContext] = await reload(kind, name);
    fill(warning, conflictWarning(kind, old, newer, newContext, "Press Remove again to go ahead."));
    [old, context] = [newer, newContext];
    return false;
  }
  const content = [warning, h("p", kind.removalWarning ?? "This cannot be undone.")];
  return confirmDialog(`Remove ${name}?`, content, "Remove", onsubmit);
}

/**
 * Fetch the latest version of a resource with its context, or throw if it was removed.
 *
 * @template {keyof Resources} K
 * @template Extra
 * @param {ResourceKind<K, Extra>} kind
 * @param {string} name
 * @returns {Promise<[Resources[K], Rules & Extra]>}
 */
async function reload(kind, name) {
  const context = await load(kind);
  const latest = resourcesOf(kind.noun, context).find((resource) => resource.name === name);
  if (latest) return [latest, context];
  throw new RangeError(
    `Someone has removed the ${kind.noun} “${name}” meanwhile, so nothing was changed. ` +
      "If it should exist, close this and add it again.",
  );
}

/**
 * Build a warning that shows the new value of each column that someone else changed.
 *
 * @template {keyof Resources} K
 * @template Extra
 * @param {ResourceKind<K, Extra>} kind
 * @param {Resources[K]} old
 * @param {Resources[K]} newer
 * @param {Rules & Extra} context
 * @param {string} advice
 */
function conflictWarning(kind, old, newer, context, advice) {
  const differing = Object.entries(kind.columns(context)).flatMap(([label, column]) => {
    const [oldCell, newCell] = [old, newer].map((resource) =>
      h("span", column(resource) ?? "none")
    );
    return oldCell.textContent === newCell.textContent ? [] : [[label, newCell]];
  });
  const parts = [
    h("p", `Someone has changed ${old.name} meanwhile, so your change was not made.`),
    differing.length > 0 && factList(Object.fromEntries(differing)),
    h("p", advice),
  ];
  return notice("bad", h("div.stack", parts));
}

/**
 * Save a resource, or delete it if `values` is null, and resolve to whether that was done.
 *
 * A change that would cut bookings is made only once the admin has seen every one of them.
 *
 * @param {keyof Resources} noun
 * @param {string} name
 * @param {ResourceFields[keyof Resources] | null} values
 * @param {number} version
 * @param {number[]} [cancel] The ids of the bookings that the admin has agreed to cut.
 * @returns {Promise<boolean>}
 */
async function saveOrDelete(noun, name, values, version, cancel = []) {
  const path = /** @type {const} */ (`${noun}s/{name}`);
  const params = { name, version, cancel };
  const { applied, cancels, cuts } = values
    ? await send("PUT", path, { ...values, name }, params)
    : await send("DELETE", path, undefined, params);
  if (applied) return true;
  const agreed = await confirmCancellations(cancels, cuts, "After this change, no grant allows:");
  return agreed && saveOrDelete(noun, name, values, version, cancels.map((booking) => booking.id));
}
