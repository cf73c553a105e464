import "./browser.js";
import { deepStrictEqual as equal, notStrictEqual as notEqual, rejects } from "node:assert";
import { get, getAll, isConflict, isNoAnswer, send } from "@hive/reserve/api.js";

/**
 * Make `fetch` give these answers in turn, and return the list in which it records its calls.
 *
 * @param {...(Response | null)} answers Null stands for a failed connection.
 */
function answerWith(...answers) {
  /** @type {{ url: string, key: string | null }[]} */
  const calls = [];
  /**
   * @param {string} url
   * @param {RequestInit} options
   */
  function fetch(url, options) {
    calls.push({ url, key: new Headers(options.headers).get("Idempotency-Key") });
    const answer = answers.shift();
    return answer ? Promise.resolve(answer) : Promise.reject(new TypeError("No connection"));
  }
  Object.assign(globalThis, { fetch });
  return calls;
}

Deno.test("a placeholder is filled in and escaped, and the other values form the query", async () => {
  const calls = answerWith(Response.json({}));
  await get("nodes/{node}/history", { node: "a/b", start: "now", end: null, points: 0 });
  equal(calls[0].url, "api/v1/nodes/a%2Fb/history?start=now&points=0");
});

Deno.test("every page of a list is fetched", async () => {
  const calls = answerWith(
    Response.json({ items: [1], next: "c" }),
    Response.json({ items: [2], next: null }),
  );
  equal(await getAll("readings", { on: ["a", "b"] }), [1, 2]);
  equal(calls[1].url, "api/v1/readings?on=a&on=b&limit=1000&cursor=c");
});

Deno.test("only a call that got no answer is retried with the same idempotency key", async () => {
  const calls = answerWith(null, Response.json({}), Response.json({}));
  const kill = () => send("POST", "jobs/{job_id}/kill", {}, { job_id: 7 });
  await rejects(kill, isNoAnswer);
  await kill();
  await kill();
  equal(calls[1].key, calls[0].key);
  notEqual(calls[2].key, calls[0].key);
});

Deno.test("a refusal keeps its reason, but not a remedy about a command-line flag", async () => {
  const error = { message: "Changed.", remedy: "Pass --force.", reason: "conflict" };
  answerWith(Response.json({ error }, { status: 409 }), Response.json({ error }, { status: 409 }));
  await rejects(get("me"), isConflict);
  await rejects(get("me"), { message: "Changed.", remedy: null });
});
