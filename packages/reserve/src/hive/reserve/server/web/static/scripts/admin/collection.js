// Listing, adding, changing and removing users, groups or rules, which all work alike.
import { get, send } from "../api.js";
import { describeDraft, draftOf } from "../calendar/drafts.js";
import { confirmDialog, formDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { exactInput, field, textOf } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { button, empty } from "../ui/parts.js";
import { rowButton, table } from "../ui/tables.js";
import { plural } from "../ui/words.js";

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
  async function load() {
    const [rules, extra] = await Promise.all([get("rules"), kind.load?.()]);
    return { ...rules, ...extra };
  }
  function render(known) {
    const buttons = (one) => [
      kind.more?.(one, known, after),
      rowButton("Edit", one.name, after(() => edit(kind, one, known))),
      rowButton("Remove", one.name, after(() => remove(kind, one))),
    ];
    const [label, add] = kind.add ?? [`Add a ${kind.noun}`, () => edit(kind, null, known)];
    const columns = { Name: (one) => h("b", one.name), ...kind.columns(known), "": buttons };
    return h(
      "section.card",
      h(
        "header.row.spread",
        h("p.muted", kind.about),
        button(label, after(() => add(known)), "primary"),
      ),
      known[path].length
        ? table(path, known[path], columns)
        : empty(`No ${path}`, h("p", kind.none)),
    );
  }
  const content = live({ load, render, signal });
  return content.element;
}

/** Resolves to whether the admin agrees. */
export function agreeToCancel(bookings, why) {
  const item = (one) =>
    h("li", h("b", one.user), one.title && ` (${one.title})`, `: ${describeDraft(draftOf(one))}`);
  const count = plural(bookings.length, "booking");
  return confirmDialog(
    `Cancel ${count}?`,
    [h("p", why), h("ul", bookings.map(item))],
    `Cancel ${count}`,
  );
}

function edit(kind, old, known) {
  const { fields, read } = kind.editor(old, known);
  async function onsubmit(data) {
    const name = old?.name ?? textOf(data, "name");
    if (!old && known[`${kind.noun}s`].some((one) => one.name === name)) {
      throw new RangeError(`There is already a ${kind.noun} “${name}”. Choose another name.`);
    }
    return amend("PUT", pathOf(kind, name), { ...(await read(data)), name });
  }
  const content = [
    !old && field("Name", exactInput("name", { required: true, pattern: ".*\\S.*" })),
    fields,
  ];
  const title = old ? `Edit ${old.name}` : `Add a ${kind.noun}`;
  return formDialog({ title, content, action: "Save", onsubmit });
}

function remove(kind, { name }) {
  const content = h("p", kind.removal ?? "This cannot be undone.");
  return confirmDialog(
    `Remove ${name}?`,
    content,
    "Remove",
    () => amend("DELETE", pathOf(kind, name)),
  );
}

function pathOf(kind, name) {
  return `${kind.noun}s/${encodeURIComponent(name)}`;
}

/** A change that would cost bookings is made only once the admin has seen every one of them. */
async function amend(method, path, body, cancel = []) {
  const { applied, cancels } = await send(method, path, body, { cancel });
  if (applied) return true;
  const agreed = await agreeToCancel(cancels, "After this change, no grant allows:");
  return agreed && amend(method, path, body, cancels.map((booking) => booking.id));
}
