// Aims at the run that the page shows now, so that nothing goes to another which has taken its address since.

import { until } from "../common/changes.js";
import { request } from "../common/requests.js";
import { hurry } from "../common/retries.js";
import { doubtLink } from "./connection.js";
import { keyOf, newestAbout, run } from "./state.js";

/** The run's id, its store and its newest entry, as far as they are known. It is plain data, which can be kept. */
export function currentTarget() {
  const newest = run.entries.at(-1);
  return { run: run.status?.run, store: run.status?.store, entry: newest && keyOf(newest) };
}

const ELSEWHERE = "It was held back, since this may no longer be the run that it was meant for.";

const naming = ({ run: id, store }) => ({
  ...(id && { "Pidd-Run": encodeURIComponent(id.toWellFormed()) }),
  ...(store && { "Pidd-Store": store }),
});

/** Fill in a target that was chosen before the first status. The stream may be dead, so the run must show the entry. */
async function identify(target, signal) {
  const found = {};
  const onHeaders = (headers) => (found.store = headers.get("Pidd-Store"));
  found.run = (await request("status", { signal, onHeaders })).run;
  if (target.entry) {
    const route = `entries?before=${parseInt(target.entry) + 1}&limit=1`;
    const { entries } = await request(route, { headers: naming(found), signal });
    if (!entries.some((entry) => keyOf(entry) === target.entry)) {
      doubtLink();
      throw new Error(ELSEWHERE);
    }
  }
  Object.assign(target, found);
}

/** Make one attempt, once the stream has shown that the target is still there. `send` gets the headers to add. */
export async function toTarget(target, signal, send) {
  if (run.link.state === "released") hurry();
  await until(() => ["live", "absent", "deleted"].includes(run.link.state), signal);
  if (run.link.state === "deleted") throw new Error("The run has been deleted.");
  if (target.entry && !run.entries.some((entry) => keyOf(entry) === target.entry)) throw new Error(ELSEWHERE);
  try {
    if (!target.run && run.link.state === "live") await identify(target, signal);
    const reply = await send(naming(target));
    if (run.link.state === "absent") hurry();
    return reply;
  } catch (error) {
    if (error.passing || error.code === "CONFLICT") doubtLink();
    throw error;
  }
}

/** A door, as commands take one. */
export function aim(target = currentTarget()) {
  return {
    check: (signal, look) => toTarget(target, signal, look),
    post: (route, body, signal) => toTarget(target, signal, (headers) => request(route, { body, headers, signal })),
    stillHalted: (turn, signal) =>
      toTarget(target, signal, () => [turn.entry, undefined].includes(newestAbout("door.turn", turn.requestId)?.id)),
  };
}
