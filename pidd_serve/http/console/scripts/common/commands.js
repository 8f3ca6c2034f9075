// What a person tells a turn to do. Each command names its target, and is pending until the server has its say.
//
// A `door` stands for the run at which the person aimed: `{name?, post(route, body, signal), stillHalted(turn, signal)}`.

import { changed } from "./changes.js";
import { isCalledOff } from "./requests.js";
import { insist } from "./retries.js";
import { excerpt, isApproval } from "./wording.js";

// A command that is through sooner than this is not worth a line on the page.
export const SLOW_MS = 1000;

export const pending = new Set();
export const problem = { message: null };

export function report(error) {
  if (isCalledOff(error)) return;
  problem.message = error?.message;
  changed();
}

/** Returns whether it was carried out. The last word about a turn takes the place of those that are still pending. */
export async function issue({ door, label, turns, ask }, attempt) {
  for (const other of pending) {
    const sameTurn = other.run === door.name && other.turns.some((turn) => turns.includes(turn));
    if (sameTurn && (!ask || !other.ask || ask === other.ask)) other.control.abort();
  }
  const command = { run: door.name, label, turns, ask, slow: false, control: new AbortController() };
  const onRetry = () => {
    command.slow = true;
    changed();
  };
  const timer = setTimeout(onRetry, SLOW_MS);
  pending.add(command);
  report(null);
  try {
    await insist(attempt, { signal: command.control.signal, onRetry });
    return true;
  } catch (error) {
    report(error);
    return false;
  } finally {
    clearTimeout(timer);
    pending.delete(command);
    changed();
  }
}

export function answerAsk(door, ask, answer) {
  const verb = isApproval(ask) ? (answer ? "Approve" : "Deny") : `Answer “${excerpt(answer)}” to`;
  const command = { door, label: `${verb} ${excerpt(ask.question)}`, turns: [ask.requestId], ask: ask.id };
  return issue(command, (signal) => door.post("answer", { id: ask.id, answer }, signal));
}

/** Resume, accept or dismiss. If the turn has moved on since it was shown, the decision was about something else. */
export function settleTurn(door, turn, label, route, fields) {
  const { requestId } = turn;
  return issue({ door, label: `${label} the turn`, turns: [requestId] }, async (signal, failures) => {
    if (await door.stillHalted(turn, signal)) await door.post(route, { requestId, ...fields }, signal);
    else if (!failures) throw new Error("That turn has moved on meanwhile, so nothing was done.");
  });
}
