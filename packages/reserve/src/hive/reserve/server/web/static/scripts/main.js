// Starts the app, and shows the page that the URL names.

import { get } from "./api.js";
import { calendarPage } from "./calendar/page.js";

import { currentRoute } from "./router.js";
import { session } from "./session.js";
import { navigation } from "./navigation.js";
import { applyTheme } from "./theme.js";
import { setClock } from "./time/clock.js";
import { closeDialogs } from "./ui/dialogs.js";
import { fill, h } from "./ui/dom.js";
import { button, emptyState, errorNotice } from "./ui/components.js";
import { toasts } from "./ui/toasts.js";
import { hideTooltip, tooltip } from "./ui/tooltip.js";

/** @import { Route } from "./router.js" */
/** @import { Child } from "./types.ts" */

/**
 * A function that builds a page's content.
 *
 * @typedef {(route: Route) => Child} Page
 */

/**
 * A function that fetches a page's script if necessary.
 *
 * @typedef {() => Page | Promise<Page>} PageLoader
 */

// The calendar loads with the app, since it is opened first. Other pages load when they are needed.
const LOGIN = async () => (await import("./auth/pages.js")).loginPage;
/** @type {Map<string, PageLoader>} */
const PUBLIC_PAGES = new Map();
PUBLIC_PAGES.set("setup", async () => (await import("./auth/pages.js")).setupPage);
PUBLIC_PAGES.set("invitation", async () => (await import("./auth/pages.js")).invitationPage);
PUBLIC_PAGES.set("signup", async () => (await import("./auth/signup.js")).signUpPage);
/** @type {Map<string, PageLoader>} */
const MEMBER_PAGES = new Map();
MEMBER_PAGES.set("calendar", () => calendarPage);
MEMBER_PAGES.set("nodes", async () => (await import("./nodes/list-page.js")).nodesPage);
MEMBER_PAGES.set("jobs", async () => (await import("./jobs/list-page.js")).jobsPage);
MEMBER_PAGES.set("usage", async () => (await import("./usage/page.js")).usagePage);
MEMBER_PAGES.set("admin", async () => (await import("./admin/page.js")).adminPage);
MEMBER_PAGES.set("account", async () => (await import("./account/page.js")).accountPage);

const app = h("div.app");
let pageLifetime = new AbortController();

/** Replace the current page with the one that the URL names, or with the login page. */
async function showPage() {
  pageLifetime.abort();
  pageLifetime = new AbortController();
  closeDialogs();
  hideTooltip();
  const route = { ...currentRoute(), signal: pageLifetime.signal };
  const name = route.page || "calendar";
  const publicPage = PUBLIC_PAGES.get(name) ?? (session.me ? null : LOGIN);
  const load = publicPage ?? MEMBER_PAGES.get(name) ?? (() => notFoundPage);
  fill(app, !publicPage && navigation(name));
  const page = await Promise.resolve(load()).catch(() => loadFailedPage);
  if (route.signal.aborted) return;
  const main = h("main", { tabindex: -1 }, page(route));
  app.append(main);
  document.title = [main.querySelector("h1")?.textContent, "hive"].filter(Boolean).join(" · ");
  ((publicPage && main.querySelector("input")) || main).focus();
}

function notFoundPage() {
  return emptyState("There is no such page", h("a", { href: "#/calendar" }, "Go to the calendar"));
}

function loadFailedPage() {
  const advice = h("p", "The server did not answer, or has been upgraded.");
  return emptyState(
    "This page could not be fetched",
    advice,
    button("Reload", () => location.reload()),
  );
}

async function start() {
  try {
    session.server = await get("server");
  } catch (error) {
    fill(
      app,
      h("main", emptyState("No connection", errorNotice(error), button("Try again", start))),
    );
    return;
  }
  setClock(Date.parse(session.server.now));
  session.addEventListener("change", showPage);
  addEventListener("hashchange", showPage);
  session.setUser(session.server.me);
}

applyTheme();
document.body.append(app, toasts, tooltip);
addEventListener("scroll", hideTooltip, { capture: true });
start();
