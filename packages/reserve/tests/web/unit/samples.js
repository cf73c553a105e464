// Builds the GPUs, nodes and times that the tests use.
import "./browser.js";
import { setClock } from "@hive/reserve/time/clock.js";

/** @import { FleetNode, Gpu } from "@hive/reserve/api-types.ts" */

/**
 * Return a moment on Wednesday, 1 May 2030, in the local zone.
 *
 * @param {string} time
 */
export function at(time) {
  return new Date(`2030-05-01T${time}`).getTime();
}

/**
 * Return a GPU with the fields that the pure modules read.
 *
 * @param {string} node
 * @param {number} index
 * @param {number | null} [migIndex]
 */
export function gpu(node, index, migIndex = null) {
  const id = `${node}-${index}-${migIndex}`;
  return /** @type {Gpu} */ ({ id, node, node_id: node, index, mig_index: migIndex });
}

/**
 * Return a node with a number of GPUs.
 *
 * @param {string} name
 * @param {number} count
 */
export function node(name, count) {
  const gpus = Array.from({ length: count }, (_, index) => gpu(name, index));
  return /** @type {FleetNode} */ ({ id: name, name, gpus });
}

setClock(at("12:00"));
