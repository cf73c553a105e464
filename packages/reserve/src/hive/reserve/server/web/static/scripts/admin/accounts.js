// Users, and their invitations.
import { getAll, isConflict, send } from "../api.js";
import { emailField, nameField } from "../auth/fields.js";
import { formatTime } from "../time/format.js";
import { confirmDialog, formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { checkbox, choices, textOf } from "../ui/forms.js";
import { badge, copyable } from "../ui/components.js";
import { rowButton } from "../ui/tables.js";
import { ABSENT, collection, versionOf } from "./resource-tab.js";

export function usersTab(signal) {
  return collection({
    noun: "user",
    about: "An invitation is a link with which someone chooses their password.",
    removal: "They can no longer log in, their tokens stop working, and their jobs are killed.",
    load: async () => ({ invitations: await getAll("invitations") }),
    columns: (known) => ({
      Role: (user) => [user.role, " ", invitationOf(user, known) && badge("invited", "warn")],
      Email: (user) => user.email,
      Groups: (user) => user.groups.join(", ") || null,
    }),
    editor: (old, known) => ({ fields: fields(old, known), read }),
    add: ["Invite someone", invite],
    more(user, known, after) {
      const invitation = invitationOf(user, known);
      return [
        invitation &&
        rowButton("Withdraw link", `of ${user.name}`, after(() => withdraw(invitation))),
        rowButton("New link", `for ${user.name}`, after(() => inviteAgain(user, known))),
      ];
    },
  }, signal);
}

function invitationOf(user, { invitations }) {
  return invitations.find(({ name }) => name === user.name);
}

function fields(user, { groups }) {
  const options = groups.map(({ name }) => [name, name]);
  const chosen = user?.groups ?? groups.filter((group) => group.default).map(({ name }) => name);
  return [
    emailField(user?.email),
    groups.length > 0 && choices("Groups", "groups", options, chosen),
    checkbox("admin", "Admin", user?.role === "admin"),
  ];
}

function read(data) {
  const role = data.has("admin") ? "admin" : "user";
  return { role, email: textOf(data, "email"), groups: data.getAll("groups") };
}

function invite(known) {
  const content = [
    nameField("Their Unix name on the nodes.", { autocomplete: "off" }),
    fields(null, known),
  ];
  return offerLink("Invite someone", content, {
    bodyOf: (data) => ({ name: textOf(data, "name"), ...read(data) }),
    version: ABSENT,
    conflict: (name) => `${name} is a user already. “New link” in their row invites them again.`,
  });
}

function inviteAgain(user, known) {
  const content = h("p", `Whoever has the link can choose a new password for ${user.name}.`);
  return offerLink(`New link for ${user.name}`, content, {
    bodyOf: () => ({ name: user.name }),
    version: versionOf("user", user, known),
    conflict: (name) =>
      `Someone has changed or removed ${name} meanwhile, so no link was made. ` +
      "Close this to see the list as it is now.",
  });
}

/** The user must be at `version`, and `conflict(name)` says what it means if they are not. */
async function offerLink(title, content, { bodyOf, version, conflict }) {
  let invitation;
  async function onsubmit(data) {
    const body = bodyOf(data);
    try {
      // The form offers the default groups ticked, so its groups are all that are wanted.
      invitation = await send("POST", "invitations", body, { version, default_groups: false });
    } catch (error) {
      throw isConflict(error) ? new RangeError(conflict(body.name)) : error;
    }
  }
  if (!(await formDialog({ title, content, action: "Make the link", onsubmit }))) return;
  // The address that works in this browser, which a server behind a proxy may not know.
  const link = new URL(`#/invitation/${invitation.token}`, location.href);
  const terms = `It works once, until ${formatTime(invitation.expires_at)}, and is shown only now.`;
  openDialog(`Send this link to ${invitation.name}`, copyable(link.href), h("p.muted", terms));
}

function withdraw({ id, name }) {
  const content = h("p", `The link stops working. ${name} stays a user.`);
  return confirmDialog(
    "Withdraw the link?",
    content,
    "Withdraw",
    () => send("DELETE", `invitations/${id}`),
  );
}
