// Starts the app, and shows the page that the address names.
import { accountPage } from "./account/page.js";
import { adminPage } from "./admin/page.js";
import { get } from "./api.js";
import { calendarPage } from "./calendar/page.js";
import { entryCard } from "./entry/card.js";
import { invitationPage, loginPage, setupPage } from "./entry/pages.js";
import { signUpPage } from "./entry/signup.js";
import { jobsPage } from "./jobs/page.js";
import { nodesPage } from "./nodes/page.js";
import { currentRoute } from "./router.js";
import { session } from "./session.js";
import { navigation } from "./shell.js";
import { applyTheme } from "./theme.js";
import { setClock } from "./time/clock.js";
import { closeDialogs } from "./ui/dialogs.js";
import { fill, h } from "./ui/dom.js";
import { button, empty, problem } from "./ui/parts.js";
import { toasts } from "./ui/toasts.js";
import { hideTooltip, tooltip } from "./ui/tooltip.js";
import { usagePage } from "./usage/page.js";

const FOR_ANYONE = new Map([
  ["setup", setupPage],
  ["invitation", invitationPage],
  ["signup", signUpPage],
]);
const FOR_MEMBERS = new Map([
  ["calendar", calendarPage],
  ["nodes", nodesPage],
  ["jobs", jobsPage],
  ["usage", usagePage],
  ["admin", adminPage],
  ["account", accountPage],
]);

const app = h("div.app");
let visit = new AbortController();

/** Each page is given its route, and a `signal` that tells it when it has been left. */
function show() {
  visit.abort();
  visit = new AbortController();
  closeDialogs();
  hideTooltip();
  const route = { ...currentRoute(), signal: visit.signal };
  const name = route.page || "calendar";
  const entry = FOR_ANYONE.get(name) ?? (session.me ? null : loginPage);
  const page = entry ?? FOR_MEMBERS.get(name) ?? unknownPage;
  const main = h("main", { tabindex: -1 }, page(route));
  fill(app, !entry && navigation(name), main);
  document.title = [main.querySelector("h1")?.textContent, "hive"].filter(Boolean).join(" · ");
  ((entry && main.querySelector("input")) || main).focus();
}

function unknownPage() {
  return empty("There is no such page", h("a", { href: "#/calendar" }, "Go to the calendar"));
}

async function start() {
  try {
    session.server = await get("server");
  } catch (error) {
    fill(app, h("main", entryCard("No connection", problem(error), button("Try again", start))));
    return;
  }
  setClock(Date.parse(session.server.now));
  session.addEventListener("change", show);
  addEventListener("hashchange", show);
  session.become(session.server.me);
}

applyTheme();
document.body.append(app, toasts, tooltip);
addEventListener("scroll", hideTooltip, { capture: true });
start();
