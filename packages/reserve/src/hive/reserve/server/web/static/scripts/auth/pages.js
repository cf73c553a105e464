// The pages for logging in, setting up the first admin, and accepting an invitation.
import { send } from "../api.js";
import { session } from "../session.js";
import { fill, h } from "../ui/dom.js";
import { form, rawTextOf, submitButton, textOf } from "../ui/forms.js";
import { errorNotice, withInlineCode } from "../ui/components.js";
import {
  authCard,
  emailField,
  nameField,
  newPasswordField,
  passwordField,
  startSession,
} from "./fields.js";

/** @import { Invitation } from "../api-types.ts" */
/** @import { Route } from "../router.js" */

const loginLink = () => h("p", h("a", { href: "#/calendar" }, "Go to the login"));

/** Build the login page. */
export function loginPage() {
  if (session.server?.needs_setup) {
    const advice =
      "To become the admin, open the link that `hive reserve serve` printed when it started.";
    return authCard("This server has no admin yet", h("p", withInlineCode(advice)));
  }
  /** @param {FormData} data */
  async function logIn(data) {
    const credentials = { name: textOf(data, "name") ?? "", password: rawTextOf(data, "password") };
    session.logIn(await send("POST", "session", credentials));
  }
  return authCard(
    "Log in",
    form([nameField(), passwordField("Password", "password")], submitButton("Log in"), logIn),
    h(
      "p.muted",
      session.server?.sign_up && ["New here? ", h("a", { href: "#/signup" }, "Sign up"), ". "],
      "An admin can send you an invitation, which also resets a forgotten password.",
    ),
  );
}

/**
 * Build the page on which the first admin creates their account.
 *
 * @param {Route} route
 */
export function setupPage({ parts: [token] }) {
  if (!session.server?.needs_setup) return authCard("This server is already set up", loginLink());
  const fields = [
    nameField("Your Unix name on the nodes."),
    newPasswordField("Password", "password"),
    emailField(),
  ];
  /** @param {FormData} data */
  async function setUp(data) {
    const [name, email] = [textOf(data, "name") ?? "", textOf(data, "email")];
    startSession(
      await send("POST", "setup", { token, name, email, password: rawTextOf(data, "password") }),
    );
  }
  return authCard(
    "Set up this server",
    h("p.muted", "You become its first admin, and can then invite the others."),
    form(fields, submitButton("Create the admin"), setUp),
  );
}

/**
 * Build the page on which an invited user chooses their password.
 *
 * @param {Route} route
 */
export function invitationPage({ parts: [token] }) {
  const content = h("div.stack", h("p.loading", "Loading…"));
  /** @param {FormData} data */
  async function accept(data) {
    startSession(await send("POST", "join", { token, password: rawTextOf(data, "password") }));
  }
  /** @param {Invitation} invitation */
  function showForm({ name }) {
    const fields = [
      nameField(null, { value: name, readonly: true }),
      newPasswordField("Password", "password"),
    ];
    fill(content, form(fields, submitButton("Join"), accept));
    [...content.querySelectorAll("input")].find(({ type }) => type === "password")?.focus();
  }
  send("POST", "invitations/lookup", { token })
    .then(showForm, (error) => fill(content, errorNotice(error), loginLink()));
  return authCard("Choose your password", content);
}
