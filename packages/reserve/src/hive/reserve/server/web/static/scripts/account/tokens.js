// Lists, creates and revokes API tokens and calendar feeds.
import { getAll, send } from "../api.js";
import { isoOrNull } from "../time/clock.js";
import { formatTime } from "../time/format.js";
import { MomentInput } from "../ui/moment-input.js";
import { confirmDialog, formDialog, openDialog } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, input, textOf } from "../ui/forms.js";
import { liveView } from "../ui/live.js";
import { button, copyable } from "../ui/components.js";
import { rowButton, table } from "../ui/tables.js";

/** @import { ResponseBody, Token } from "../api-types.ts" */
/** @import { Action } from "../types.ts" */

/**
 * @type {Record<Token["kind"], { noun: string, usage: string, display: (secret: string) => string }>}
 */
const KINDS = {
  api: {
    noun: "API token",
    usage: "The token can do everything that you can. Send it as “Authorization: Bearer …”.",
    display: (secret) => secret,
  },
  feed: {
    noun: "calendar feed",
    usage: "Subscribe to this address in your calendar app. Whoever has it can see the bookings.",
    display: (secret) => `${serverAddress()}/feeds/${secret}.ics`,
  },
};

/** Return the server's URL as this browser reaches it, with any path prefix. */
export function serverAddress() {
  return new URL(".", location.href).href.replace(/\/$/, "");
}

/**
 * Build the card that lists the user's tokens.
 *
 * @param {AbortSignal} signal
 */
export function tokensCard(signal) {
  /** @type {(work: Action) => Action} */
  const thenRefresh = (work) => async () => await work() && content.refresh();
  /** @param {Token[]} tokens */
  function render(tokens) {
    if (!tokens.length) {
      return h(
        "p.muted",
        "None yet. A token lets a script act for you, and a feed shows your bookings in your calendar app.",
      );
    }
    /** @param {string | null} moment */
    const time = (moment) => (moment ? formatTime(moment) : "never");
    return table("Tokens", tokens, {
      Label: (token) => h("b", token.label),
      Kind: (token) => KINDS[token.kind].noun,
      Made: (token) => time(token.created_at),
      "Last used": (token) => time(token.last_used_at),
      Expires: (token) => time(token.expires_at),
      "": (token) => rowButton("Revoke", token.label, thenRefresh(() => revoke(token))),
    });
  }
  const content = liveView({ load: () => getAll("tokens"), render, signal });
  const createButtons = /** @type {const} */ (["api", "feed"]).map((kind) =>
    button(`New ${KINDS[kind].noun}`, thenRefresh(() => createToken(kind)))
  );
  return h(
    "section.card",
    h("header.row.spread", h("h2", "Tokens"), h("div.row", createButtons)),
    content.element,
  );
}

/**
 * Ask for a label and an expiry, create the token, and show its secret.
 *
 * @param {Token["kind"]} kind
 */
async function createToken(kind) {
  const { noun, usage, display } = KINDS[kind];
  const expiry = new MomentInput("expires");
  const content = [
    field("Label", input("label", { required: true }), "To remind you where it is used."),
    field("Expires", expiry.element, "If this is empty, it never expires."),
  ];
  /** @type {ResponseBody<"POST", "tokens"> | undefined} */
  let token;
  /** @param {FormData} data */
  async function onsubmit(data) {
    token = await send("POST", "tokens", {
      kind,
      label: textOf(data, "label") ?? "",
      expires_at: isoOrNull(expiry.moment),
    });
  }
  await formDialog({ title: `New ${noun}`, content, action: "Make it", onsubmit });
  if (token) {
    openDialog(
      `Your ${noun}`,
      copyable(display(token.secret)),
      h("p.muted", `${usage} It will not be shown again.`),
    );
  }
  return token;
}

/** @param {Token} token */
function revoke({ id, label }) {
  const content = h("p", "Anything that uses this token stops working at once.");
  return confirmDialog(
    `Revoke ${label}?`,
    content,
    "Revoke",
    () => send("DELETE", "tokens/{token_id}", undefined, { token_id: id }),
  );
}
