// Shows and edits a rule's audience: the users and groups that it applies to.
import {
  checkbox,
  checkboxGroup,
  checkedValuesOf,
  exactInput,
  field,
  optionsOf,
  rawTextOf,
} from "../ui/forms.js";

/** @import { Audience, Rules } from "../api-types.ts" */

/**
 * Name the users and groups that a rule applies to.
 *
 * @param {{ audience: Audience }} rule
 */
export function describeAudience({ audience: { everyone, users, groups } }) {
  if (everyone) return "Everyone";
  return [...groups.map((name) => `group ${name}`), ...users].join(", ") || "Nobody";
}

/**
 * Build the fields that choose a rule's users and groups.
 *
 * @param {{ audience: Audience } | null} rule
 * @param {Rules} rules
 */
export function audienceFields(rule, { groups }) {
  const audience = rule?.audience.everyone === false ? rule.audience : { users: [], groups: [] };
  const users = exactInput("users", { value: audience.users.join(", ") });
  return [
    groups.length > 0 &&
    checkboxGroup(
      "For the groups",
      "groups",
      optionsOf(groups.map(({ name }) => name)),
      audience.groups,
    ),
    field(
      "For the users",
      users,
      "Separate names with commas. A rule with no user and no group applies to everyone.",
    ),
    // An import can bring such a rule, and saving it must not open it to everyone.
    rule && describeAudience(rule) === "Nobody" &&
    checkbox("nobody", "Apply it to nobody while it has no user and no group", true),
  ];
}

/**
 * Read the fields of `audienceFields` from a submitted form.
 *
 * @param {FormData} data
 * @returns {Audience}
 */
export function readAudience(data) {
  const users = rawTextOf(data, "users").split(",").map((name) => name.trim()).filter(Boolean);
  const groups = checkedValuesOf(data, "groups");
  return { everyone: !users.length && !groups.length && !data.has("nobody"), users, groups };
}
