// My account: password, tokens, and what the watcher has told me.
import { get, send } from "../api.js";
import { newPasswordField, passwordField } from "../auth/fields.js";
import { session } from "../session.js";
import { zone } from "../time/clock.js";
import { formatTime } from "../time/format.js";
import { formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { button, card, copyable, facts, heading, problem, prose } from "../ui/components.js";
import { table } from "../ui/tables.js";
import { toast } from "../ui/popups.js";
import { serverAddress, tokens } from "./tokens.js";

const MOST_NOTICES = 10;

export function accountPage({ signal }) {
  const { name, role, email, groups } = session.me;
  return h(
    "div.page",
    heading("My account", button("Change password", changePassword), button("Log out", logOut)),
    h(
      "section.card",
      facts({ Name: name, Role: role, Email: email, Groups: groups.join(", "), "Time zone": zone }),
    ),
    card(
      "From a terminal",
      h("p.muted", prose("After this, every `hive reserve` command uses this server.")),
      copyable(`hive reserve login ${serverAddress()}`),
    ),
    tokens(signal),
    card(
      "Latest notices",
      live({ load: () => get("notices", { limit: MOST_NOTICES }), render: notices, signal })
        .element,
    ),
  );
}

function changePassword() {
  const content = [
    input("name", { value: session.me.name, autocomplete: "username", hidden: true }), // For password managers.
    passwordField("Current password", "current"),
    newPasswordField("New password", "new"),
  ];
  async function onsubmit(data) {
    await send("PUT", "me/password", { current: data.get("current"), new: data.get("new") });
    toast("Your password is changed, and your other browsers are logged out.");
  }
  formDialog({ title: "Change password", content, action: "Change it", onsubmit });
}

function logOut() {
  function leave() {
    history.replaceState(null, "", "#/calendar");
    session.become(null);
  }
  send("DELETE", "session").then(
    leave,
    (error) => session.me && openDialog("Still logged in", problem(error)),
  );
}

function notices({ items }) {
  if (!items.length) {
    return h(
      "p.muted",
      "None yet. Reminders and warnings about your bookings and jobs appear here.",
    );
  }
  return table("Notices", items, {
    When: ({ at }) => h("span.unbroken", formatTime(at)),
    Notice: (
      { notice },
    ) => [
      h("b", notice.title),
      notice.text.split("\n").map((line) => h("div", h("small", prose(line)))),
    ],
  });
}
