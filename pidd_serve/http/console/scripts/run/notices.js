// Lines in the conversation that nobody said: refusals, halts that are over, calls to other runs, and restores.

import { fold, h, icon } from "../common/dom.js";
import { haltTitle, notice } from "../common/halts.js";
import { may } from "../common/session.js";
import { isHosted } from "../common/storage.js";
import { terminalText } from "../common/terminal.js";
import { clipped } from "../common/values.js";

export const REFUSALS = new Map([
  ["REJECTED_BUSY", "Not taken: the agent was busy"],
  ["FAILED", "The agent failed to take this"],
  ["UNKNOWN", "It is not known whether the agent took this"],
]);
const CALL_PHASES = new Map([
  ["sent", ["quiet", "Sent a message to"]],
  ["held", ["warn", "Waiting for a held turn of"]],
  ["done", ["good", "Got an answer from"]],
  ["failed", ["bad", "Got no answer from"]],
  ["closed", ["quiet", "Stopped waiting for"]],
]);

/** `how` is "resumed" or "dismissed". */
export function settledHalt(turn, how) {
  if (!may("read")) return notice("quiet", "pause", how === "resumed" ? "This was tried again." : "This was closed.");
  const summary = [icon(how === "resumed" ? "retry" : "cross"), h("span.hint", `${haltTitle(turn)}. It was ${how}.`)];
  return fold("details.thinking.over", summary, () =>
    clipped("pre", turn.message ?? "It gave no message.", terminalText),
  );
}

export const runLink = (name) => (isHosted ? h("a", { href: `../${encodeURIComponent(name)}/` }, name) : name);

export function callNotice({ phase, run, message }) {
  const [tone, words] = CALL_PHASES.get(phase) ?? ["active", "Waiting for"];
  return notice(tone, "call", [`${words} `, runLink(run)], message);
}

export function restoredNotice() {
  const message = "What the original did after the copy was made is not here. Turns that were unfinished are held.";
  return notice("instance", "retry", "This run was restored from a copy", message);
}
