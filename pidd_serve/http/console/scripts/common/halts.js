// A turn that is held or has failed: its cause, and what a person can do about it.

import { settleTurn } from "./commands.js";
import { fold, h, icon } from "./dom.js";
import { may } from "./session.js";
import { terminalText } from "./terminal.js";
import { clipped } from "./values.js";
import { withReason } from "./wording.js";

const DIFFERS =
  "Resume helps once code that fits is deployed. Accept lets what is stored stand, and goes on past this difference.";
// For these, resuming alone changes nothing.
const ADVICE = new Map([
  [
    "effect_interrupted",
    "Resume stops here again unless the code has changed. To go on without that, dismiss this turn and send a new message.",
  ],
  ["replay_diverged", DIFFERS],
  ["code_changed", DIFFERS],
  ["restored", "The original may have gone on since this copy was made. Resume only if nothing would be done twice."],
]);

export function notice(tone, iconName, title, message, ...more) {
  const text = message && clipped("p", message, terminalText);
  return h(`div.notice.${tone}`, icon(iconName), h("div", h("b", title), text, more));
}

export const haltTitle = ({ state, reason }) => withReason(state === "held" ? "Held" : "Failed", reason);

/** `aim` gives the door of the turn's run. `again`: a resume has ended the same way. `plain`: it is a plain hook's. */
export function haltCard(turn, aim, { again = false, plain = false } = {}) {
  const [tone, iconName] = turn.state === "held" ? ["warn.boxed", "pause"] : ["bad.boxed", "alert"];
  if (!may("read")) {
    return notice(tone, iconName, turn.state === "held" ? "This is on hold for now." : "This could not be answered.");
  }
  const advice = [again && "It was resumed, and stopped in the same way.", !plain && ADVICE.get(turn.reason)];
  const traceback = turn.traceback && fold("details", [h("span", "Traceback")], () => clipped("pre", turn.traceback));
  const said = advice.some(Boolean) && h("div.advice", advice.filter(Boolean).join(" "));
  const buttons = may("approve") && haltButtons(turn, aim, plain);
  return notice(tone, iconName, haltTitle(turn), turn.message, traceback, said, buttons);
}

function haltButtons(turn, aim, plain) {
  const button = (iconName, label, route, fields) =>
    h("button.acts", { onclick: () => settleTurn(aim(), turn, label, route, fields) }, icon(iconName), label);
  const accept = ADVICE.get(turn.reason) === DIFFERS && button("check", "Accept", "resume", { accept: true });
  return h("div.choices", !plain && [button("retry", "Resume", "resume"), accept], button("cross", "Dismiss", "abort"));
}
