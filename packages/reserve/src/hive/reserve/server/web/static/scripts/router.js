// Addresses such as `#/jobs/7?rank=1`. The server never sees them, whatever its path prefix.

export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [page, ...parts] = path.split("/").map(decoded);
  return { page, parts, query: new URLSearchParams(query.join("?")) };
}

export function link(parts, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return `#/${parts.map(encodeURIComponent).join("/")}${given.size ? `?${given}` : ""}`;
}

export function go(parts, query) {
  location.hash = link(parts, query);
}

/** Put a page's settings into its address, without loading it anew. */
export function remember(query) {
  const { page, parts } = currentRoute();
  history.replaceState(null, "", link([page || "calendar", ...parts], query));
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
