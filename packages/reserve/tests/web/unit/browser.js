// The few browser globals that the modules under test read as they load. Import this module first.
/// <reference lib="deno.ns" />

Deno.env.set("TZ", "Europe/Berlin"); // Its clocks change on 31 March and 27 October 2030.

/** @type {Map<string, string>} */
const stored = new Map();
const globals = {
  location: { pathname: "/", hash: "" },
  localStorage: { getItem: stored.get.bind(stored), setItem: stored.set.bind(stored) },
  matchMedia: () => ({ matches: false }),
  navigator: { language: "en-GB" },
};
for (const [name, value] of Object.entries(globals)) {
  Object.defineProperty(globalThis, name, { value, configurable: true });
}
