// Logging in, setting up the first admin, and accepting an invitation.
import { send } from "../api.js";
import { session } from "../session.js";
import { fill, h } from "../ui/dom.js";
import { form, submitButton, textOf } from "../ui/forms.js";
import { problem, prose } from "../ui/components.js";
import {
  emailField,
  entryCard,
  nameField,
  newPasswordField,
  passwordField,
  welcome,
} from "./fields.js";

const toLogin = () => h("p", h("a", { href: "#/calendar" }, "Go to the login"));

export function loginPage() {
  if (session.server.needs_setup) {
    const advice =
      "Open the link that `hive reserve serve` printed as it started. It makes you the admin.";
    return entryCard("This server has no admin yet", h("p", prose(advice)));
  }
  async function logIn(data) {
    const credentials = { name: textOf(data, "name"), password: data.get("password") };
    session.become(await send("POST", "session", credentials));
  }
  return entryCard(
    "Log in",
    form([nameField(), passwordField("Password", "password")], submitButton("Log in"), logIn),
    h(
      "p.muted",
      session.server.sign_up && ["New here? ", h("a", { href: "#/signup" }, "Sign up"), ". "],
      "An admin can send you an invitation, which also resets a forgotten password.",
    ),
  );
}

export function setupPage({ parts: [token] }) {
  if (!session.server.needs_setup) return entryCard("This server is already set up", toLogin());
  const fields = [
    nameField("Your Unix name on the nodes."),
    newPasswordField("Password", "password"),
    emailField(),
  ];
  async function setUp(data) {
    const [name, email] = [textOf(data, "name"), textOf(data, "email")];
    welcome(await send("POST", "setup", { token, name, email, password: data.get("password") }));
  }
  return entryCard(
    "Set up this server",
    h("p.muted", "You become its first admin, and can then invite the others."),
    form(fields, submitButton("Create the admin"), setUp),
  );
}

export function invitationPage({ parts: [token] }) {
  const content = h("div.stack", h("p.loading", "Loading…"));
  async function accept(data) {
    welcome(await send("POST", "join", { token, password: data.get("password") }));
  }
  function offer({ name }) {
    const fields = [
      nameField(null, { value: name, readonly: true }),
      newPasswordField("Password", "password"),
    ];
    fill(content, form(fields, submitButton("Join"), accept));
    content.querySelector("[type=password]").focus();
  }
  send("POST", "invitations/lookup", { token })
    .then(offer, (error) => fill(content, problem(error), toLogin()));
  return entryCard("Choose your password", content);
}
