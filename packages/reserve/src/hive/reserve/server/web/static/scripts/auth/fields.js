// The fields and the layout that the login, set-up and sign-up pages share.
import { session } from "../session.js";
import { brand } from "../navigation.js";
import { h } from "../ui/dom.js";
import { exactInput, field, input } from "../ui/forms.js";

/** @import { NewSession } from "../api-types.ts" */
/** @import { Attributes, Child } from "../types.ts" */

const MIN_PASSWORD_LENGTH = 10;

/**
 * Build the centred card of a page that needs no login.
 *
 * @param {string} title
 * @param {...Child} content
 */
export function authCard(title, ...content) {
  return h("div.auth-page", brand(), h("section.card", h("h1", title), content));
}

/**
 * Build the field for a user name.
 *
 * @param {string | null} [hint]
 * @param {Attributes} [attributes]
 */
export function nameField(hint, attributes) {
  const control = exactInput("name", { required: true, autocomplete: "username", ...attributes });
  return field("User name", control, hint);
}

/**
 * Build the field for an optional email address.
 *
 * @param {string | null} [value]
 */
export function emailField(value) {
  const control = input("email", { type: "email", value });
  return field("Email", control, "Optional. Reminders and warnings are sent to it.");
}

/**
 * Build a field for the user's current password.
 *
 * @param {string} label
 * @param {string} name
 */
export function passwordField(label, name) {
  const attributes = { type: "password", required: true, autocomplete: "current-password" };
  return field(label, input(name, attributes));
}

/**
 * Build a field in which the user chooses a password.
 *
 * @param {string} label
 * @param {string} name
 */
export function newPasswordField(label, name) {
  const attributes = { type: "password", required: true, autocomplete: "new-password" };
  const control = input(name, { ...attributes, minlength: MIN_PASSWORD_LENGTH });
  return field(label, control, `At least ${MIN_PASSWORD_LENGTH} characters.`);
}

/**
 * Log a new member in and open the calendar, keeping the link's secret out of the history.
 *
 * @param {NewSession} newSession
 */
export function startSession(newSession) {
  if (session.server) session.server.needs_setup = false;
  history.replaceState(null, "", "#/calendar");
  session.logIn(newSession);
}
