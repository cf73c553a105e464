// The sign-up page, on which a user proves that they control a Unix account on a node.
import { send } from "../api.js";
import { session } from "../session.js";
import { fill, h } from "../ui/dom.js";
import { exactInput, field, form, rawTextOf, submitButton, textOf } from "../ui/forms.js";
import { copyable } from "../ui/components.js";
import { authCard, emailField, nameField, newPasswordField, startSession } from "./fields.js";

/** @import { ResponseBody } from "../api-types.ts" */

/** Build the sign-up page, which asks for a name and then for proof of it. */
export function signUpPage() {
  const back = h("p.muted", "Have an account? ", h("a", { href: "#/calendar" }, "Log in"), ".");
  if (!session.server?.sign_up) {
    return authCard("Sign-up is switched off", h("p", "Ask an admin for an invitation."), back);
  }
  /** @param {FormData} data */
  async function requestChallenge(data) {
    const name = textOf(data, "name") ?? "";
    fill(step, challengeForm(name, await send("POST", "signup-challenges", { name })));
    step.querySelector("button")?.focus();
  }
  const nameForm = form(
    nameField("Your Unix name on the nodes."),
    submitButton("Continue"),
    requestChallenge,
  );
  const step = h("div.stack", nameForm);
  return authCard("Sign up", step, back);
}

/**
 * @param {string} name
 * @param {ResponseBody<"POST", "signup-challenges">} challenge
 */
function challengeForm(name, { secret, command }) {
  const fields = [
    field("Node", exactInput("node"), "The name or address of the node where you ran it."),
    newPasswordField("Password", "password"),
    emailField(),
  ];
  /** @param {FormData} data */
  async function confirm(data) {
    const [node, email] = [textOf(data, "node"), textOf(data, "email")];
    const password = rawTextOf(data, "password");
    startSession(await send("POST", "signup", { name, secret, node, email, password }));
  }
  return [
    h("p", "To show that you are ", h("b", name), ", log in to any node and run this:"),
    copyable(command),
    form(fields, submitButton("I have run it"), confirm),
  ];
}
