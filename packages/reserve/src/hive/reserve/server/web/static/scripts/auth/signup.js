// Signing up, by proving control of a Unix account on a node.
import { send } from "../api.js";
import { session } from "../session.js";
import { fill, h } from "../ui/dom.js";
import { exactInput, field, form, submitButton, textOf } from "../ui/forms.js";
import { copyable } from "../ui/components.js";
import { emailField, entryCard, nameField, newPasswordField, welcome } from "./fields.js";

export function signUpPage() {
  const back = h("p.muted", "Have an account? ", h("a", { href: "#/calendar" }, "Log in"), ".");
  if (!session.server.sign_up) {
    return entryCard("Sign-up is switched off", h("p", "Ask an admin for an invitation."), back);
  }
  async function begin(data) {
    const name = textOf(data, "name");
    fill(step, proof(name, await send("POST", "signup-challenges", { name })));
    step.querySelector("button").focus();
  }
  const first = form(nameField("Your Unix name on the nodes."), submitButton("Continue"), begin);
  const step = h("div.stack", first);
  return entryCard("Sign up", step, back);
}

function proof(name, { secret, command }) {
  const fields = [
    field("Node", exactInput("node"), "The name or address of the one where you ran it."),
    newPasswordField("Password", "password"),
    emailField(),
  ];
  async function confirm(data) {
    const [node, email] = [textOf(data, "node"), textOf(data, "email")];
    const password = data.get("password");
    welcome(await send("POST", "signup", { name, secret, node, email, password }));
  }
  return [
    h("p", "To show that you are ", h("b", name), ", log in to any node and run this:"),
    copyable(command),
    form(fields, submitButton("I have run it"), confirm),
  ];
}
