// Says how a queue's task stands.

import { badge } from "./controls.js";

const TONES = { open: "warn", taken: "accent", done: "good", failed: "bad", cancelled: "quiet" };

export const taskBadge = ({ state }) => badge(`task ${state}`, TONES[state]);

/** Return the facts that say who has or had it. */
export function taskFacts({ state, taken_by, tries }) {
  const by = ["taken", "done"].includes(state) ? "by" : "last taken by";
  return [taken_by && `${by} ${taken_by}`, tries && `${tries} ${tries === 1 ? "try" : "tries"}`];
}
