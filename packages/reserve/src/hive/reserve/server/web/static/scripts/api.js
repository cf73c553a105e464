// The HTTP client. The path of a call decides the types of its parameters, body and result.
import { session } from "./session.js";
import { parseRoundingUp, zone } from "./time/clock.js";
import { required } from "./values.js";

/** @import { Item, Method, Params, Path, Problem, RequestBody, ResponseBody } from "./api-types.ts" */
/** @import { Maybe } from "./types.ts" */

const TIMEOUT_MS = 60_000;
const PAGE_SIZE = 1000;

/** A request that the server refused or did not answer. */
export class ApiError extends Error {
  /** @param {Pick<Problem, "message" | "remedy" | "reason" | "fits_at">} problem */
  constructor({ message, remedy, reason, fits_at }) {
    super(message);
    this.reason = reason;
    this.fitsAt = fits_at ? parseRoundingUp(fits_at) : null;
    // A remedy that is about a command-line flag does not help in the browser.
    this.remedy = /(^|\s)--[a-z]/.test(remedy?.replace(/`.*?`/g, "") ?? "") ? null : remedy;
  }
}

/**
 * Fetch one JSON document.
 *
 * @template {Path<"GET">} P
 * @param {P} path
 * @param {Params<"GET", P>} [params] The path's placeholders and the query parameters.
 * @returns {Promise<ResponseBody<"GET", P>>}
 */
export async function get(path, params) {
  return (await request(path, params)).json();
}

/**
 * Fetch every page of a list, and return all the items.
 *
 * @template {Path<"GET">} P
 * @param {P} path
 * @param {Params<"GET", P>} [params]
 * @returns {Promise<Item<P>[]>}
 */
export async function getAll(path, params) {
  const items = [];
  /** @type {string | null} */
  let cursor = null;
  do {
    const response = await fetchOrThrow(
      urlOf(path, { ...(params ?? {}), limit: PAGE_SIZE, cursor }),
    );
    /** @type {{ items: Item<P>[], next: ResponseBody<"GET", "jobs">["next"] }} */
    const page = await response.json();
    items.push(...page.items);
    cursor = page.next;
  } while (cursor);
  return items;
}

/**
 * The idempotency key of each call that got no answer. A retry reuses it, so that the server does
 * not make the change twice.
 *
 * @type {Map<string, string>}
 */
const retryKeys = new Map();

/**
 * Send a request that changes something, and return the server's answer.
 *
 * @template {Method} M
 * @template {Path<M>} P
 * @param {M} method
 * @param {P} path
 * @param {RequestBody<M, P>} [content]
 * @param {Params<M, P>} [params] The path's placeholders and the query parameters.
 * @returns {Promise<ResponseBody<M, P>>}
 */
export async function send(method, path, content, params) {
  const body = JSON.stringify(content);
  const call = JSON.stringify([method, path, body, params]);
  const key = retryKeys.get(call) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  retryKeys.delete(call);
  try {
    const response = await fetchOrThrow(urlOf(path, params), { method, body, headers });
    return await (response.status === 204 ? null : response.json());
  } catch (error) {
    if (isNoAnswer(error)) retryKeys.set(call, key);
    throw error;
  }
}

/**
 * Return whether a change was refused because its `version` is no longer the current one.
 *
 * @param {unknown} error
 */
export function isConflict(error) {
  return error instanceof ApiError && error.reason === "conflict";
}

/**
 * Return whether a request failed because the server did not answer.
 *
 * @param {unknown} error
 */
export function isNoAnswer(error) {
  return error instanceof ApiError && error.reason === "no-answer";
}

/**
 * Download a whole file, with no timeout.
 *
 * A plain link cannot do this, because it would not send the session key.
 *
 * @template {Path<"GET">} P
 * @param {P} path
 * @param {Params<"GET", P>} params
 */
export async function getFile(path, params) {
  const response = await fetchOrThrow(urlOf(path, params), { signal: null });
  return response.blob().catch(async () => Promise.reject(await errorOf(null)));
}

/**
 * Send a GET request and return the raw response, for bodies that are not JSON.
 *
 * @template {Path<"GET">} P
 * @param {P} path
 * @param {Params<"GET", P>} [params]
 */
export function request(path, params) {
  return fetchOrThrow(urlOf(path, params));
}

/**
 * Fetch with the session's headers, and log out if the session has expired.
 *
 * @param {string} url
 * @param {RequestInit} [options]
 */
async function fetchOrThrow(url, options) {
  const response = await fetch(url, {
    signal: AbortSignal.timeout(TIMEOUT_MS),
    ...options,
    headers: { ...options?.headers, "Time-Zone": zone, "Hive-Session-Key": session.key },
  }).catch(() => null);
  if (response?.ok) return response;
  const error = await errorOf(response);
  if (error.reason === "unauthenticated" && session.me) session.setUser(null);
  throw error;
}

/**
 * Fill in a path's placeholders, and put the other parameters that have a value in the query.
 *
 * @param {string} path
 * @param {unknown} params
 */
function urlOf(path, params) {
  const values = new Map(Object.entries(params ?? {}));
  const filled = path.replace(/\{(\w+)\}/g, (_, name) => {
    const value = required(values.get(name));
    values.delete(name);
    return encodeURIComponent(value);
  });
  const query = new URLSearchParams();
  for (const [name, value] of values) {
    for (const item of [value ?? []].flat()) query.append(name, item);
  }
  return `api/v1/${filled}${query.size ? `?${query}` : ""}`;
}

/** @param {Response | null} response */
async function errorOf(response) {
  /** @type {Maybe<{ error?: Problem }>} */
  const body = await response?.json().catch(() => null);
  return new ApiError(
    body?.error ?? {
      message: `The server did not answer${response ? ` (HTTP ${response.status})` : ""}.`,
      remedy: "Check your connection, and try again.",
      reason: "no-answer",
      fits_at: null,
    },
  );
}
