// Whom a rule is for.
import { choices, exactInput, field } from "../ui/forms.js";

export function describeAudience({ audience: { everyone, users, groups } }) {
  return everyone ? "Everyone" : [...groups.map((name) => `group ${name}`), ...users].join(", ");
}

export function audienceFields(rule, { groups }) {
  const own = rule?.audience.everyone === false ? rule.audience : { users: [], groups: [] };
  const users = exactInput("users", { value: own.users.join(", ") });
  return [
    groups.length > 0 &&
    choices("For the groups", "groups", groups.map(({ name }) => [name, name]), own.groups),
    field("For the users", users, "With commas. With no user and no group, it is for everyone."),
  ];
}

export function readAudience(data) {
  const users = data.get("users").split(",").map((name) => name.trim()).filter(Boolean);
  const groups = data.getAll("groups");
  return { everyone: !users.length && !groups.length, users, groups };
}
