// API tokens and calendar feeds.
import { getAll, send } from "../api.js";
import { iso } from "../time/clock.js";
import { formatTime } from "../time/format.js";
import { MomentInput } from "../time/durations.js";
import { confirmDialog, formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, input, textOf } from "../ui/forms.js";
import { live } from "../ui/live.js";
import { button, copyable } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";

const KINDS = {
  api: {
    noun: "API token",
    use: "It can do all that you can. Send it as “Authorization: Bearer …”.",
    shown: (secret) => secret,
  },
  feed: {
    noun: "calendar feed",
    use: "Subscribe to this address in your calendar app. Whoever has it can see the bookings.",
    shown: (secret) => `${serverAddress()}/feeds/${secret}.ics`,
  },
};

export function serverAddress() {
  return new URL(".", location.href).href.replace(/\/$/, "");
}

export function tokens(signal) {
  const after = (work) => async () => await work() && content.refresh();
  function render(found) {
    if (!found.length) {
      return h(
        "p.muted",
        "None yet. A token lets a script act for you, and a feed shows your bookings in your calendar app.",
      );
    }
    const time = (moment) => (moment ? formatTime(moment) : "never");
    return table("Tokens", found, {
      Label: (token) => h("b", token.label),
      Kind: (token) => KINDS[token.kind].noun,
      Made: (token) => time(token.created_at),
      "Last used": (token) => time(token.last_used_at),
      Expires: (token) => time(token.expires_at),
      "": (token) => rowButton("Revoke", token.label, after(() => revoke(token))),
    });
  }
  const content = live({ load: () => getAll("tokens"), render, signal });
  const makers = Object.keys(KINDS).map((kind) =>
    button(`New ${KINDS[kind].noun}`, after(() => make(kind)))
  );
  return h(
    "section.card",
    h("header.row.spread", h("h2", "Tokens"), h("div.row", makers)),
    content.element,
  );
}

async function make(kind) {
  const { noun, use, shown } = KINDS[kind];
  const expiry = new MomentInput("expires");
  const content = [
    field("Label", input("label", { required: true }), "To remind you where it is used."),
    field("Expires", expiry.element, "Leave it empty for never."),
  ];
  let token;
  async function onsubmit(data) {
    token = await send("POST", "tokens", {
      kind,
      label: textOf(data, "label") ?? "",
      expires_at: iso(expiry.moment),
    });
  }
  await formDialog({ title: `New ${noun}`, content, action: "Make it", onsubmit });
  if (token) {
    openDialog(
      `Your ${noun}`,
      copyable(shown(token.secret)),
      h("p.muted", `${use} It is shown only now.`),
    );
  }
  return token;
}

function revoke({ id, label }) {
  const content = h("p", "Whatever uses it stops working at once.");
  return confirmDialog(`Revoke ${label}?`, content, "Revoke", () => send("DELETE", `tokens/${id}`));
}
