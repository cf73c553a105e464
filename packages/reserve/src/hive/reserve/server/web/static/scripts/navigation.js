// The bar that leads to every page.
import { session } from "./session.js";
import { themeButton } from "./theme.js";
import { zone } from "./time/clock.js";
import { h } from "./ui/dom.js";
import { icon } from "./ui/icons.js";

export function brand() {
  const src = new URL("../icon.svg", import.meta.url);
  return h("span.brand", h("img", { src, alt: "", width: 24, height: 24 }), "hive");
}

export function navigation(current) {
  const to = (page, label) =>
    h("a", { href: `#/${page}`, "aria-current": page === current && "page" }, icon(page), label);
  return h(
    "header.top",
    brand(),
    h(
      "nav",
      { "aria-label": "Pages" },
      to("calendar", "Calendar"),
      to("nodes", "Nodes"),
      to("jobs", "Jobs"),
      to("usage", "Usage"),
      session.isAdmin && to("admin", "Admin"),
    ),
    h(
      "span.zone",
      { title: "Times are shown in your browser's time zone." },
      zone.replaceAll("_", " "),
    ),
    themeButton(),
    to("account", [h("span.unseen", "My account: "), h("span.clipped", session.me.name)]),
  );
}
