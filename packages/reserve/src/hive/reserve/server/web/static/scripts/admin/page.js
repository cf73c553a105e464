// The admin page, which has a tab for each thing that admins manage.
import { link } from "../router.js";
import { session } from "../session.js";
import { h } from "../ui/dom.js";
import { emptyState, heading } from "../ui/components.js";
import { auditTab } from "./audit.js";
import { grantsTab } from "./grants.js";
import { groupsTab } from "./groups.js";
import { limitsTab } from "./limits.js";
import { maintenanceTab } from "./maintenance.js";
import { quotasTab } from "./quotas.js";
import { usersTab } from "./accounts.js";

/** @import { Route } from "../router.js" */
/** @import { Child } from "../types.ts" */

/** @type {Record<string, [label: string, build: (signal: AbortSignal) => Child]>} */
const TABS = {
  users: ["Users", usersTab],
  groups: ["Groups", groupsTab],
  grants: ["Grants", grantsTab],
  quotas: ["Quotas", quotasTab],
  limits: ["Limits", limitsTab],
  maintenance: ["Maintenance", maintenanceTab],
  audit: ["Audit log", auditTab],
};

/**
 * Build the admin page, with the tab that the route names.
 *
 * @param {Route} route
 */
export function adminPage({ parts: [requested], signal }) {
  if (!session.isAdmin) {
    return emptyState("This page is for admins", h("p", "Ask an admin to make the change."));
  }
  const current = Object.hasOwn(TABS, requested) ? requested : "users";
  const links = Object.entries(TABS).map(([name, [label]]) =>
    h("a", { href: link(["admin", name]), "aria-current": name === current && "page" }, label)
  );
  const tabs = h("nav.tabs", { "aria-label": "Admin" }, links);
  const [, buildTab] = TABS[current];
  return h("div.page", heading("Admin"), tabs, buildTab(signal));
}
