// Stopping turns. Each stop names the turns that were on the page, so a late or repeated one hits no other.

import { issue } from "../common/commands.js";
import { aim } from "./door.js";
import { holdBackUnsent } from "./outbox.js";
import { newestAbout, run } from "./state.js";
import { refreshStatus } from "./status.js";

// A browser has six connections to a server, and the stream takes one.
const ABORTS_AT_ONCE = 4;

const newestInput = () => run.entries.findLast(({ kind }) => kind === "door.input")?.id;

/** An abort would dismiss a turn that has meanwhile been held, and nobody has seen why yet. */
const hasEnded = (requestId) =>
  ["done", "aborted", "failed", "held"].includes(newestAbout("door.turn", requestId)?.data.state);

/** In this order. With none named, it is for a plain hook, which is busy with whatever came last. */
async function stop(label, turns) {
  const [door, input, left] = [aim(), newestInput(), [...turns]];
  const abort = async (requestId, signal) => {
    if (!(await door.check(signal, () => hasEnded(requestId)))) await door.post("abort", { requestId }, signal);
  };
  await issue({ door, label, turns, stops: true }, async (signal) => {
    try {
      while (left.length) {
        // The last goes alone: if it is the running turn, its end would start one of the others.
        const batch = left.slice(0, Math.min(ABORTS_AT_ONCE, left.length - 1) || 1);
        await Promise.all(batch.map((requestId) => abort(requestId, signal)));
        left.splice(0, batch.length);
      }
      if (turns.length) return;
    } catch (error) {
      if (error.status !== 409) throw error; // That is how a plain hook says that it cannot be told which turn.
    }
    if (await door.check(signal, () => input === newestInput())) await door.post("abort", {}, signal);
  });
  refreshStatus();
}

const runningTurn = () => (run.turn ? [run.turn.requestId] : []);

export const stopTurn = () => stop("Stop", runningTurn());
export const withdraw = (requestId, label) => stop(`Withdraw ${label}`, [requestId]);

export function stopAll() {
  holdBackUnsent();
  return stop("Stop all", [...run.inbox.keys(), ...runningTurn()]);
}
