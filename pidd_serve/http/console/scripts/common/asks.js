// An ask: open, with the means to answer it, or resolved, with what came of it.

import { answerAsk } from "./commands.js";
import { fold, h, icon, isSendKey } from "./dom.js";
import { parseJson } from "./requests.js";
import { may } from "./session.js";
import { hostStorage } from "./storage.js";
import { clipped, fields, unmasked } from "./values.js";
import { excerpt, isApproval, pretty, verdict, when } from "./wording.js";

/** A question must be seen to the letter, and Markdown would eat the stars of `rm *a*`. */
function questionOf({ question }) {
  return typeof question === "string" ? clipped("p.question", unmasked(question)) : h("div.subject", fields(question));
}

const draftName = (ask) => `answer ${ask.id}`;

/** Take away what was typed for an ask that has closed, and return it as `{text, json}`. */
export function takeAnswerDraft(ask) {
  const draft = hostStorage.get(draftName(ask));
  hostStorage.set(draftName(ask), null);
  return draft;
}

/** `aim` gives the door of the ask's run. */
export function openAsk(ask, aim) {
  const title = isApproval(ask) ? "Approval needed" : "The agent asks";
  const deadline = ask.expiresAt && h("span.aside", `until ${when(ask.expiresAt)}`);
  const heading = h("h3", icon(isApproval(ask) ? "shield" : "ask"), title, deadline);
  const mayAnswer = may("approve") || (may("chat") && ask.of === "user");
  const controls = mayAnswer
    ? answerControls(ask, (answer) => answerAsk(aim(), ask, answer))
    : h("p.aside", "This token may not answer it.");
  return h("div.ask", { role: "group", ariaLabel: title }, heading, questionOf(ask), controls);
}

function answerControls(ask, give) {
  if (!ask.choices) return answerForm(ask, give);
  const choice = (selector, value, ...label) => h(selector, { onclick: () => give(value) }, label);
  // Strings go without quotes, unless that would leave a button blank or like another, as with "1" and 1.
  const bare = ask.choices.map((value) => pretty(value).trim().replace(/\s+/g, " "));
  const labelOf = new Set(["", ...bare]).size > bare.length ? pretty : JSON.stringify;
  const buttons = isApproval(ask)
    ? [choice("button.acts.primary", true, icon("check"), "Approve"), choice("button.acts", false, "Deny")]
    : ask.choices.map((value) => choice("button.acts", value, unmasked(labelOf(value))));
  return h("div.choices", buttons);
}

function answerForm(ask, give) {
  const draft = hostStorage.get(draftName(ask));
  const box = h("textarea", { rows: 1, ariaLabel: "Answer", placeholder: "Your answer", dir: "auto" });
  const asJson = h("input", { type: "checkbox", checked: Boolean(draft?.json) });
  const form = h("form", box, may("read") && h("label", asJson, "JSON"), h("button.acts.primary", "Answer"));
  box.value = draft?.text ?? "";
  form.oninput = () => {
    box.setCustomValidity("");
    hostStorage.set(draftName(ask), box.value && { text: box.value, json: asJson.checked });
  };
  box.onkeydown = (event) => {
    if (!isSendKey(event)) return;
    event.preventDefault();
    form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!box.value.trim()) return box.focus();
    let answer;
    try {
      answer = asJson.checked ? parseJson(box.value) : box.value;
    } catch {
      box.setCustomValidity("This is not JSON. Correct it, or untick JSON to send it as text.");
      return box.reportValidity();
    }
    if (await give(answer)) takeAnswerDraft(ask);
  };
  return form;
}

export function resolvedAsk(ask, resolved) {
  const outcome = verdict(ask, resolved);
  const answered = outcome === "Answered";
  const mark = h("span.mark", icon(answered ? "ask" : outcome === "Approved" ? "shield" : "cross"));
  const gist = answered ? `${excerpt(ask.question)} → ${excerpt(resolved.answer)}` : excerpt(ask.question);
  const by = resolved.by && h("span.by", `by ${unmasked(excerpt(resolved.by))}`);
  const body = () => [h("section", questionOf(ask)), answered && h("section.output", fields(resolved.answer))];
  return fold("details.tool.settled", [mark, h("b", outcome), by, h("span.hint", unmasked(gist))], body);
}
