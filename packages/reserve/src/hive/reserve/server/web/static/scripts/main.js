// Starts the app, and shows the page that the address names.

import { get } from "./api.js";
import { calendarPage } from "./calendar/page.js";

import { currentRoute } from "./router.js";
import { session } from "./session.js";
import { navigation } from "./navigation.js";
import { applyTheme } from "./theme.js";
import { setClock } from "./time/clock.js";
import { closeDialogs } from "./ui/dialogs.js";
import { fill, h } from "./ui/dom.js";
import { button, empty, problem } from "./ui/components.js";
import { toasts } from "./ui/popups.js";
import { hideTooltip, tooltip } from "./ui/tooltip.js";

// The calendar comes with the app, since it is opened first. The others are fetched when needed.
const lazy = (path, name) => async () => (await import(path))[name];
const LOGIN = lazy("./auth/pages.js", "loginPage");
const FOR_ANYONE = new Map([
  ["setup", lazy("./auth/pages.js", "setupPage")],
  ["invitation", lazy("./auth/pages.js", "invitationPage")],
  ["signup", lazy("./auth/signup.js", "signUpPage")],
]);
const FOR_MEMBERS = new Map([
  ["calendar", () => calendarPage],
  ["nodes", lazy("./nodes/list-page.js", "nodesPage")],
  ["jobs", lazy("./jobs/list-page.js", "jobsPage")],
  ["usage", lazy("./usage/page.js", "usagePage")],
  ["admin", lazy("./admin/page.js", "adminPage")],
  ["account", lazy("./account/page.js", "accountPage")],
]);

const app = h("div.app");
let visit = new AbortController();

/** Each page is given its route, and a `signal` that tells it when it has been left. */
async function show() {
  visit.abort();
  visit = new AbortController();
  closeDialogs();
  hideTooltip();
  const route = { ...currentRoute(), signal: visit.signal };
  const name = route.page || "calendar";
  const entry = FOR_ANYONE.get(name) ?? (session.me ? null : LOGIN);
  const load = entry ?? FOR_MEMBERS.get(name) ?? (() => unknownPage);
  fill(app, !entry && navigation(name));
  const page = await Promise.resolve(load()).catch(() => unloadedPage);
  if (route.signal.aborted) return;
  const main = h("main", { tabindex: -1 }, page(route));
  app.append(main);
  document.title = [main.querySelector("h1")?.textContent, "hive"].filter(Boolean).join(" · ");
  ((entry && main.querySelector("input")) || main).focus();
}

function unknownPage() {
  return empty("There is no such page", h("a", { href: "#/calendar" }, "Go to the calendar"));
}

function unloadedPage() {
  const advice = h("p", "The server did not answer, or has been upgraded.");
  return empty("This page could not be fetched", advice, button("Reload", () => location.reload()));
}

async function start() {
  try {
    session.server = await get("server");
  } catch (error) {
    fill(app, h("main", empty("No connection", problem(error), button("Try again", start))));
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
