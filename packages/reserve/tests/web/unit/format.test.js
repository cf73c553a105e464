import { gpu } from "./samples.js";
import { deepStrictEqual as equal } from "node:assert";
import {
  byName,
  foldGpus,
  measure,
  memory,
  money,
  number,
  plural,
  UNKNOWN,
} from "@hive/reserve/format.js";
import { currentRoute, link } from "@hive/reserve/router.js";

Deno.test("an unknown value is a dash, and zero is not unknown", () => {
  equal([number(null), measure(NaN, "%"), memory(undefined), money(null)], Array(4).fill(UNKNOWN));
  equal([number(0), measure(0, "%"), memory(0)], ["0", "0%", "0 MiB"]);
});

Deno.test("memory is shown in the unit that suits it", () => {
  equal([512, 81_920, 2 ** 21].map(memory), ["512 MiB", "80 GiB", "2 TiB"]);
});

Deno.test("only a count of one takes the singular", () => {
  equal([0, 1, 2].map((count) => plural(count, "GPU")), ["0 GPUs", "1 GPU", "2 GPUs"]);
});

Deno.test("names sort by the value of their numbers", () => {
  equal(["gpu10", "gpu2"].sort(byName), ["gpu2", "gpu10"]);
});

Deno.test("consecutive GPUs fold into a range", () => {
  const gpus = [...[10, 2, 0, 1].map((index) => gpu("a", index)), gpu("b", 3)];
  equal(foldGpus(gpus), "a/[0-2,10],b/3");
});

Deno.test("MIG slices never fold into a range", () => {
  equal(foldGpus([gpu("a", 0, 0), gpu("a", 0, 1), gpu("a", 1)]), "a/[0:0,0:1,1]");
});

Deno.test("a route survives the round trip through its link, without its empty parameters", () => {
  location.hash = link(["nodes", "a/b?c"], { node: "x&y", view: false, model: "" });
  const { page, parts, query } = currentRoute();
  equal([page, parts, [...query]], ["nodes", ["a/b?c"], [["node", "x&y"]]]);
});

Deno.test("a badly encoded route is taken literally", () => {
  location.hash = "#/nodes/100%";
  equal(currentRoute().parts, ["100%"]);
});
