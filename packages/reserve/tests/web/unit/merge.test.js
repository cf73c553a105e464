import "./browser.js";
import { deepStrictEqual as equal } from "node:assert";
import { merge } from "@hive/reserve/merge.js";

Deno.test("changes to different keys are both kept", () => {
  const base = { gpus: 1, audience: { everyone: true, note: "" } };
  const edited = { gpus: 1, audience: { everyone: false, note: "" } };
  const latest = { gpus: 4, audience: { everyone: true, note: "new" } };
  equal(merge(base, edited, latest), { gpus: 4, audience: { everyone: false, note: "new" } });
});

Deno.test("the user's change wins when both changed one value", () => {
  equal(merge({ gpus: 1 }, { gpus: null }, { gpus: 3 }), { gpus: null });
});

Deno.test("a list of names takes the additions and removals of both sides", () => {
  equal(merge(["a", "b", "c"], ["b", "c", "d"], ["a", "b", "e"]), ["b", "e", "d"]);
});

Deno.test("an atomic key is taken whole from the side that changed it", () => {
  const [base, edited, latest] = ["a", "b", "c"].map((name) => ({ hardware: { nodes: [name] } }));
  equal(merge(base, edited, latest, ["hardware"]), edited);
  equal(merge(base, base, latest, ["hardware"]), latest);
});
