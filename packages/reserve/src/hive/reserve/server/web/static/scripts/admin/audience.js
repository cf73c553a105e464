// Whom a rule is for.
import { checkbox, choices, exactInput, field } from "../ui/forms.js";

export function describeAudience({ audience: { everyone, users, groups } }) {
  if (everyone) return "Everyone";
  return [...groups.map((name) => `group ${name}`), ...users].join(", ") || "Nobody";
}

export function audienceFields(rule, { groups }) {
  const own = rule?.audience.everyone === false ? rule.audience : { users: [], groups: [] };
  const users = exactInput("users", { value: own.users.join(", ") });
  return [
    groups.length > 0 &&
    choices("For the groups", "groups", groups.map(({ name }) => [name, name]), own.groups),
    field("For the users", users, "With commas. With no user and no group, it is for everyone."),
    // An import can bring such a rule, and saving it must not open it to everyone.
    rule && describeAudience(rule) === "Nobody" &&
    checkbox("nobody", "With no user and no group, it stays for nobody", true),
  ];
}

export function readAudience(data) {
  const users = data.get("users").split(",").map((name) => name.trim()).filter(Boolean);
  const groups = data.getAll("groups");
  return { everyone: !users.length && !groups.length && !data.has("nobody"), users, groups };
}
