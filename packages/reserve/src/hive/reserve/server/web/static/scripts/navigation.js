// The navigation bar at the top of every page.
import { session } from "./session.js";
import { themeButton } from "./theme.js";
import { zone } from "./time/clock.js";
import { h } from "./ui/dom.js";
import { icon } from "./ui/icons.js";

/** @import { Child } from "./types.ts" */
/** @import { IconName } from "./ui/icons.js" */

/** Build the logo with the product's name. */
export function brand() {
  const src = new URL("../icon.svg", import.meta.url);
  return h("span.brand", h("img", { src, alt: "", width: 24, height: 24 }), "hive");
}

/**
 * Build the navigation bar, with the link to the current page marked.
 *
 * @param {string} current
 */
export function navigation(current) {
  /** @type {(page: IconName, label: Child) => Child} */
  const pageLink = (page, label) =>
    h("a", { href: `#/${page}`, "aria-current": page === current && "page" }, icon(page), label);
  return h(
    "header.top",
    brand(),
    h(
      "nav",
      { "aria-label": "Pages" },
      pageLink("calendar", "Calendar"),
      pageLink("nodes", "Nodes"),
      pageLink("jobs", "Jobs"),
      pageLink("usage", "Usage"),
      session.isAdmin && pageLink("admin", "Admin"),
    ),
    h(
      "span.zone",
      { title: "Times are shown in your browser's time zone." },
      zone.replaceAll("_", " "),
    ),
    themeButton(),
    pageLink("account", [
      h("span.visually-hidden", "My account: "),
      h("span.clipped", session.me?.name),
    ]),
  );
}
