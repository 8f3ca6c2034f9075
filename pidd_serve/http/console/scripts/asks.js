// An ask: open, with the means to answer it, or resolved, with what came of it.

import { answerAsk } from "./actions.js";
import { byId, fold, h, icon } from "./dom.js";
import { parseJson } from "./door.js";
import { markdown } from "./markdown.js";
import { clipped, fields, unmasked } from "./values.js";
import { excerpt, isApproval, pretty, verdict } from "./wording.js";

/** What is approved must be seen to the letter, and Markdown would eat the stars of `rm *a*`. */
function questionOf(ask) {
  if (typeof ask.question !== "string") return h("div.subject", fields(ask.question));
  return ask.choices ? clipped("p.question", unmasked(ask.question)) : markdown(ask.question);
}

export function openAsk(ask) {
  const controls = h("fieldset");
  const give = async (answer) => {
    // The card is about to go, and would take the keyboard's place in the page with it.
    if (matchMedia("(pointer: fine)").matches) byId("message").focus();
    controls.disabled = true;
    controls.disabled = await answerAsk(ask.id, answer);
  };
  // The next ask may appear under the pointer between the two halves of a double click.
  const choice = (selector, value, ...label) =>
    h(selector, { onclick: ({ detail }) => detail < 2 && give(value) }, label);
  const approval = isApproval(ask);
  if (approval) {
    controls.append(choice("button.primary", true, icon("check"), "Approve"), choice("button", false, "Deny"));
  } else if (ask.choices) {
    for (const value of ask.choices) controls.append(choice("button", value, unmasked(pretty(value)) || '""'));
  } else {
    controls.append(answerForm(give));
  }
  const title = approval ? "Approval needed" : "The agent asks";
  const heading = h("h2", icon(approval ? "shield" : "ask"), title);
  return h("section.ask", { ariaLabel: title }, heading, questionOf(ask), controls);
}

function answerForm(give) {
  const box = h("textarea", { rows: 1, ariaLabel: "Answer", placeholder: "Your answer", dir: "auto" });
  const asJson = h("input", { type: "checkbox" });
  const form = h("form", box, h("label", asJson, "JSON"), h("button.primary", "Answer"));
  form.oninput = () => box.setCustomValidity("");
  box.onkeydown = (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    if (box.value) form.requestSubmit();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    try {
      give(asJson.checked ? parseJson(box.value) : box.value);
    } catch {
      box.setCustomValidity("This is not JSON. Correct it, or untick JSON to send it as text.");
      box.reportValidity();
    }
  };
  return form;
}

/** Enter, unless it confirms an input method's word, or is a touch keyboard's only way to break a line. */
export function isSendKey(event) {
  // Safari has already ended the composition by then, and marks the key with this code.
  const composing = event.isComposing || event.keyCode === 229;
  const breaks = event.shiftKey || (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey);
  return event.key === "Enter" && !composing && !breaks;
}

export function resolvedAsk(ask, resolved) {
  const outcome = verdict(ask, resolved);
  const answered = outcome === "Answered";
  const mark = h("span.mark", icon(answered ? "ask" : outcome === "Approved" ? "shield" : "cross"));
  const gist = answered ? `${excerpt(ask.question)} → ${excerpt(resolved.answer)}` : excerpt(ask.question);
  const body = () => [h("section", questionOf(ask)), answered && h("section.output", fields(resolved.answer))];
  return fold("details.tool.settled", [mark, h("b", outcome), h("span.hint", unmasked(gist))], body);
}
