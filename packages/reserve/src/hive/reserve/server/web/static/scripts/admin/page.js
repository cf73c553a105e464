// What admins look after, a tab for each.
import { link } from "../router.js";
import { session } from "../session.js";
import { h } from "../ui/dom.js";
import { empty, heading } from "../ui/components.js";
import { auditTab } from "./audit.js";
import { grantsTab } from "./rules.js";
import { groupsTab } from "./groups.js";
import { limitsTab } from "./limits.js";
import { maintenanceTab } from "./maintenance.js";
import { quotasTab } from "./quotas.js";
import { usersTab } from "./accounts.js";

const TABS = new Map([
  ["users", ["Users", usersTab]],
  ["groups", ["Groups", groupsTab]],
  ["grants", ["Grants", grantsTab]],
  ["quotas", ["Quotas", quotasTab]],
  ["limits", ["Limits", limitsTab]],
  ["maintenance", ["Maintenance", maintenanceTab]],
  ["audit", ["Audit log", auditTab]],
]);

export function adminPage({ parts: [wanted], signal }) {
  if (!session.isAdmin) {
    return empty("This page is for admins", h("p", "Ask one of them to make the change."));
  }
  const current = TABS.has(wanted) ? wanted : "users";
  const tab = ([name, [label]]) =>
    h("a", { href: link(["admin", name]), "aria-current": name === current && "page" }, label);
  const tabs = h("nav.tabs", { "aria-label": "Admin" }, [...TABS].map(tab));
  return h("div.page", heading("Admin"), tabs, TABS.get(current)[1](signal));
}
