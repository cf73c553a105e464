// Reads and builds routes such as `#/jobs/7?rank=1`. They are in the URL's fragment, which the
// server never sees, so they work under any path prefix.

/** @import { Maybe } from "./types.ts" */

/**
 * The route that a page is opened with.
 *
 * @typedef {object} Route
 * @property {string} page
 * @property {string[]} parts The segments of the path after the page's name.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborted when the user leaves the page.
 */

/**
 * A route's query parameters. Those with a falsy value are left out.
 *
 * @typedef {Record<string, Maybe<string | number | false>>} RouteQuery
 */

/** Parse the route in the address bar. */
export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, ...parts] = path.split("/").map(decodeSegment);
  return { page, parts, query: new URLSearchParams(query.join("?")) };
}

/**
 * Return the `href` of a route.
 *
 * @param {(string | number)[]} parts
 * @param {RouteQuery} [query]
 */
export function link(parts, query = {}) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) if (value) search.set(name, String(value));
  return `#/${parts.map(encodeURIComponent).join("/")}${search.size ? `?${search}` : ""}`;
}

/**
 * Open another route.
 *
 * @param {(string | number)[]} parts
 * @param {RouteQuery} [query]
 */
export function navigate(parts, query) {
  location.hash = link(parts, query);
}

/**
 * Put a page's settings into the URL, without reloading the page.
 *
 * @param {RouteQuery} query
 */
export function replaceQuery(query) {
  const { page, parts } = currentRoute();
  history.replaceState(null, "", link([page || "calendar", ...parts], query));
}

/** @param {string} text */
function decodeSegment(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
