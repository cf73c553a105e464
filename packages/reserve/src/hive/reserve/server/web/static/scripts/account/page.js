// The account page: the user's password, tokens and latest notices.
import { get, send } from "../api.js";
import { newPasswordField, passwordField } from "../auth/fields.js";
import { session } from "../session.js";
import { zone } from "../time/clock.js";
import { formatTime } from "../time/format.js";
import { formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { input, rawTextOf } from "../ui/forms.js";
import { liveView } from "../ui/live.js";
import {
  button,
  card,
  copyable,
  errorNotice,
  factList,
  heading,
  withInlineCode,
} from "../ui/components.js";
import { table } from "../ui/tables.js";
import { toast } from "../ui/toasts.js";
import { serverAddress, tokensCard } from "./tokens.js";
import { required } from "../values.js";

/** @import { ResponseBody } from "../api-types.ts" */
/** @import { Route } from "../router.js" */

const MAX_NOTICES = 10;

/**
 * Build the account page of the logged-in user.
 *
 * @param {Route} route
 */
export function accountPage({ signal }) {
  const { name, role, email, groups } = required(session.me);
  return h(
    "div.page",
    heading("My account", button("Change password", changePassword), button("Log out", logOut)),
    h(
      "section.card",
      factList({
        Name: name,
        Role: role,
        Email: email,
        Groups: groups.join(", "),
        "Time zone": zone,
      }),
    ),
    card(
      "From a terminal",
      h(
        "p.muted",
        withInlineCode("After you run this, every `hive reserve` command uses this server."),
      ),
      copyable(`hive reserve login ${serverAddress()}`),
    ),
    tokensCard(signal),
    card(
      "Latest notices",
      liveView({ load: () => get("notices", { limit: MAX_NOTICES }), render: noticeTable, signal })
        .element,
    ),
  );
}

function changePassword() {
  const content = [
    input("name", { value: session.me?.name, autocomplete: "username", hidden: true }), // For password managers.
    passwordField("Current password", "current"),
    newPasswordField("New password", "new"),
  ];
  /** @param {FormData} data */
  async function onsubmit(data) {
    await send("PUT", "me/password", {
      current: rawTextOf(data, "current"),
      new: rawTextOf(data, "new"),
    });
    toast("Your password is changed, and your other browsers are logged out.");
  }
  formDialog({ title: "Change password", content, action: "Change it", onsubmit });
}

function logOut() {
  function leave() {
    history.replaceState(null, "", "#/calendar");
    session.setUser(null);
  }
  send("DELETE", "session").then(
    leave,
    (error) => session.me && openDialog("Still logged in", errorNotice(error)),
  );
}

/** @param {ResponseBody<"GET", "notices">} page */
function noticeTable({ items }) {
  if (!items.length) {
    return h(
      "p.muted",
      "None yet. Reminders and warnings about your bookings and jobs appear here.",
    );
  }
  return table("Notices", items, {
    When: ({ at }) => h("span.nowrap", formatTime(at)),
    Notice: (notice) => [
      h("b", notice.title),
      notice.text.split("\n").map((line) => h("div", h("small", withInlineCode(line)))),
    ],
  });
}
