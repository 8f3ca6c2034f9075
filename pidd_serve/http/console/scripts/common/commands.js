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

/** The last word about a turn counts. But to stop one turn is not to take back the stopping of others. */
function replaces({ run, turns, ask, stops }, other) {
  const isNamed = (turn) => turns.includes(turn);
  if (other.run !== run || !other.turns.some(isNamed)) return false;
  return stops && other.stops ? other.turns.every(isNamed) : !ask || !other.ask || ask === other.ask;
}

/** Returns whether it was carried out. */
export async function issue({ door, ...what }, attempt) {
  const command = { ...what, run: door.name, slow: false, control: new AbortController() };
  for (const other of pending) if (replaces(command, other)) other.control.abort();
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
