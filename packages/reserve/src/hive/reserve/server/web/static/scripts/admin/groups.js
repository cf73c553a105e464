// Groups, which rules can name.
import { checkbox } from "../ui/forms.js";
import { collection } from "./resource-tab.js";

export function groupsTab(signal) {
  const members = (group, users) => users.filter((user) => user.groups.includes(group.name));
  return collection({
    noun: "group",
    about: "Grants, quotas and limits can be for a group. Edit a user to put them into one.",
    none: "Add one for people who share a rule, such as students.",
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
