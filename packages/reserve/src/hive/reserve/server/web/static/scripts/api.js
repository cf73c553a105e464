// Calling the server.
import { session } from "./session.js";
import { notBefore, zone } from "./time/clock.js";

const TIMEOUT_MS = 60_000;
const PAGE_SIZE = 1000;

class ApiError extends Error {
  constructor({ message, remedy, reason, fits_at }) {
    super(message);
    this.reason = reason;
    this.fitsAt = fits_at ? notBefore(fits_at) : null;
    // Advice on the options of the command line is of no use here.
    this.remedy = /(^|\s)--[a-z]/.test(remedy?.replace(/`.*?`/g, "")) ? null : remedy;
  }
}

export async function get(path, query) {
  return (await request(path, query)).json();
}

/** The items of every page. */
export async function getAll(path, query) {
  const items = [];
  let cursor;
  do {
    const page = await get(path, { ...query, limit: PAGE_SIZE, cursor });
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/** The key of each call that got no answer, so that trying again cannot do it twice. */
const unanswered = new Map();

export async function send(method, path, content, query) {
  const body = JSON.stringify(content);
  const call = JSON.stringify([method, path, body, query]);
  const key = unanswered.get(call) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  unanswered.delete(call);
  try {
    const response = await request(path, query, { method, body, headers });
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    if (error.reason === "no-answer") unanswered.set(call, key);
    throw error;
  }
}

/** Whether a change was refused because its `version` is no longer the current one. */
export function isConflict(error) {
  return error.reason === "conflict";
}

/** All of a file, however long it takes. A link could not send the session's key. */
export async function getFile(path) {
  const response = await request(path, {}, { signal: null });
  return response.blob().catch(async () => Promise.reject(await errorOf(null)));
}

export async function request(path, query, options) {
  const response = await fetch(address(path, query), {
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
    headers: { ...options?.headers, "Time-Zone": zone, "Hive-Session-Key": session.key },
  }).catch(() => null);
  if (response?.ok) return response;
  const error = await errorOf(response);
  if (error.reason === "unauthenticated" && session.me) session.become(null);
  throw error;
}

function address(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([key, all]) =>
    [all].flat().map((one) => [key, one])
  );
  const given = new URLSearchParams(pairs.filter(([, one]) => one !== null && one !== undefined));
  return `api/v1/${path}${given.size ? `?${given}` : ""}`;
}

async function errorOf(response) {
  const body = await response?.json().catch(() => null);
  return new ApiError(
    body?.error ?? {
      message: `The server did not answer${response ? ` (HTTP ${response.status})` : ""}.`,
      remedy: "Check your connection, and try again.",
      reason: "no-answer",
    },
  );
}
