// The admin tab for users and their invitations.
import { getAll, isConflict, send } from "../api.js";
import { emailField, nameField } from "../auth/fields.js";
import { formatTime } from "../time/format.js";
import { confirmDialog, formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { checkbox, checkboxGroup, checkedValuesOf, optionsOf, textOf } from "../ui/forms.js";
import { badge, copyable } from "../ui/components.js";
import { rowButton } from "../ui/tables.js";
import { ABSENT, resourceTab, versionOf } from "./resource-tab.js";

/** @import { Invitation, RequestBody, ResourceFields, ResponseBody, Rules, User } from "../api-types.ts" */
/** @import { Child } from "../types.ts" */

/**
 * The data that the users tab shows.
 *
 * @typedef {Rules & { invitations: Invitation[] }} UserContext
 */

/**
 * Build the tab that lists, invites, edits and removes users.
 *
 * @param {AbortSignal} signal
 */
export function usersTab(signal) {
  return resourceTab({
    noun: "user",
    description: "An invitation is a link with which someone chooses their password.",
    removalWarning:
      "They can no longer log in, their tokens stop working, and their jobs are killed.",
    load: async () => ({ invitations: await getAll("invitations") }),
    columns: (context) => ({
      Role: (user) => [user.role, " ", invitationOf(user, context) && badge("invited", "warn")],
      Email: (user) => user.email,
      Groups: (user) => user.groups.join(", ") || null,
    }),
    editor: (user, context) => ({ fields: fields(user, context), read }),
    add: ["Invite someone", invite],
    rowActions(user, context, thenRefresh) {
      const invitation = invitationOf(user, context);
      return [
        invitation &&
        rowButton("Withdraw link", `of ${user.name}`, thenRefresh(() => withdraw(invitation))),
        rowButton("New link", `for ${user.name}`, thenRefresh(() => inviteAgain(user, context))),
      ];
    },
  }, signal);
}

/**
 * @param {User} user
 * @param {UserContext} context
 */
function invitationOf(user, { invitations }) {
  return invitations.find(({ name }) => name === user.name);
}

/**
 * @param {User | null} user
 * @param {Rules} rules
 */
function fields(user, { groups }) {
  const options = optionsOf(groups.map(({ name }) => name));
  const chosen = user?.groups ?? groups.filter((group) => group.default).map(({ name }) => name);
  return [
    emailField(user?.email),
    groups.length > 0 && checkboxGroup("Groups", "groups", options, chosen),
    checkbox("admin", "Admin", user?.role === "admin"),
  ];
}

/**
 * @param {FormData} data
 * @returns {ResourceFields["user"]}
 */
function read(data) {
  const role = data.has("admin") ? "admin" : "user";
  return { role, email: textOf(data, "email"), groups: checkedValuesOf(data, "groups") };
}

/** @param {Rules} context */
function invite(context) {
  const content = [
    nameField("Their Unix name on the nodes.", { autocomplete: "off" }),
    fields(null, context),
  ];
  return createInvitation("Invite someone", content, {
    bodyOf: (data) => ({ name: textOf(data, "name") ?? "", ...read(data) }),
    version: ABSENT,
    conflictMessage: (name) =>
      `${name} is a user already. “New link” in their row invites them again.`,
  });
}

/**
 * @param {User} user
 * @param {Rules} context
 */
function inviteAgain(user, context) {
  const content = h("p", `Whoever has the link can choose a new password for ${user.name}.`);
  return createInvitation(`New link for ${user.name}`, content, {
    bodyOf: () => ({ name: user.name }),
    version: versionOf("user", user, context),
    conflictMessage: (name) =>
      `Someone has changed or removed ${name} meanwhile, so no link was made. ` +
      "Close this to see the list as it is now.",
  });
}

/**
 * Show a form that creates an invitation, and then the link to send.
 *
 * @param {string} title
 * @param {Child} content
 * @param {object} options
 * @param {(data: FormData) => RequestBody<"POST", "invitations">} options.bodyOf
 * @param {number} options.version The version that the user's record must still have.
 * @param {(name: string) => string} options.conflictMessage Explains a different version.
 */
async function createInvitation(title, content, { bodyOf, version, conflictMessage }) {
  /** @type {ResponseBody<"POST", "invitations"> | undefined} */
  let invitation;
  /** @param {FormData} data */
  async function onsubmit(data) {
    const body = bodyOf(data);
    try {
      // The form starts with the default groups ticked, so the server must not add them again.
      invitation = await send("POST", "invitations", body, { version, default_groups: false });
    } catch (error) {
      throw isConflict(error) ? new RangeError(conflictMessage(body.name)) : error;
    }
  }
  const submitted = await formDialog({ title, content, action: "Make the link", onsubmit });
  if (!submitted || !invitation) return;
  // Use this browser's address for the server, since a server behind a proxy may not know its own.
  const link = new URL(`#/invitation/${invitation.token}`, location.href);
  const until = invitation.expires_at ? `, until ${formatTime(invitation.expires_at)}` : "";
  const terms = `The link works once${until}. It will not be shown again.`;
  openDialog(`Send this link to ${invitation.name}`, copyable(link.href), h("p.muted", terms));
}

/** @param {Invitation} invitation */
function withdraw({ id, name }) {
  const content = h("p", `The link stops working. ${name} stays a user.`);
  return confirmDialog(
    "Withdraw the link?",
    content,
    "Withdraw",
    () => send("DELETE", "invitations/{invitation_id}", undefined, { invitation_id: id }),
  );
}
