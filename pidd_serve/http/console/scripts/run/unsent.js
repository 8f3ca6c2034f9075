// A message that has yet to arrive, and what can be done about it.

import { h } from "../common/dom.js";
import { addToDraft } from "./draft.js";
import { userMessage } from "./messages.js";
import { discard, holdBack, sendAgain } from "./outbox.js";

export function unsentMessage(sent) {
  const button = (label, act) => h("button.acts", { onclick: () => act(sent) }, label);
  if (!sent.refusal) {
    return userMessage(sent.body, sent.slow && ["Not sent yet. Trying again… ", button("Cancel", holdBack)], ".unsent");
  }
  const edit = () => {
    addToDraft(sent.body.content);
    discard(sent);
  };
  const buttons = h("div.choices", button("Send again", sendAgain), button("Edit", edit), button("Discard", discard));
  return userMessage(sent.body, [`Not sent. ${sent.refusal}`, buttons], ".refused");
}
