// The admin tab for groups of users, which rules can name.
import { checkbox } from "../ui/forms.js";
import { resourceTab } from "./resource-tab.js";

/** @import { Group, User } from "../api-types.ts" */

/**
 * Build the tab that lists, adds, edits and removes groups.
 *
 * @param {AbortSignal} signal
 */
export function groupsTab(signal) {
  /** @type {(group: Group, users: User[]) => User[]} */
  const members = (group, users) => users.filter((user) => user.groups.includes(group.name));
  return resourceTab({
    noun: "group",
    description: "Grants, quotas and limits can be for a group. Edit a user to put them into one.",
    emptyText: "Add one for people who share a rule, such as students.",
    columns: ({ users }) => ({
      Members: (group) => members(group, users).map(({ name }) => name).join(", ") || null,
      "New users join": (group) => (group.default ? "yes" : "no"),
    }),
    editor: (old) => ({
      fields: checkbox("default", "New users join it", old?.default),
      read: (data) => ({ default: data.has("default") }),
    }),
  }, signal);
}
