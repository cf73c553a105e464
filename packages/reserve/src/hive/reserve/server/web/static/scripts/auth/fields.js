// What the screens before the login have in common.
import { session } from "../session.js";
import { brand } from "../navigation.js";
import { h } from "../ui/dom.js";
import { exactInput, field, input } from "../ui/forms.js";

const SHORTEST_PASSWORD = 10;

export function entryCard(title, ...content) {
  return h("div.entry", brand(), h("section.card", h("h1", title), content));
}

export function nameField(hint, attributes) {
  const control = exactInput("name", { required: true, autocomplete: "username", ...attributes });
  return field("User name", control, hint);
}

export function emailField(value) {
  const control = input("email", { type: "email", value });
  return field("Email", control, "Optional. For reminders and warnings.");
}

export function passwordField(label, name) {
  const attributes = { type: "password", required: true, autocomplete: "current-password" };
  return field(label, input(name, attributes));
}

export function newPasswordField(label, name) {
  const attributes = { type: "password", required: true, autocomplete: "new-password" };
  const control = input(name, { ...attributes, minlength: SHORTEST_PASSWORD });
  return field(label, control, `At least ${SHORTEST_PASSWORD} characters.`);
}

/** Go in as a new member, and leave the link's secret out of the history. */
export function welcome(me) {
  session.server.needs_setup = false;
  history.replaceState(null, "", "#/calendar");
  session.become(me);
}
