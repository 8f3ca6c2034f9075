// A person's message, the agent's, and a tool call with its result.

import { discard } from "./actions.js";
import { byId, fold, h, icon, reconcile, setText } from "./dom.js";
import { drawMarkdown, markdown } from "./markdown.js";
import { clipped, fields, unmasked } from "./values.js";
import { blocksOf, excerpt, textOf } from "./wording.js";

// SVG is left out: it is a document, and could be opened as one.
const PICTURE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const ENDINGS = new Map([
  ["aborted", "Cut short"],
  ["error", "Cut short by an error"],
  ["length", "Cut short at the model's length limit"],
]);
const TOOL_ICONS = { running: "spinner", waiting: "pause", done: "check", failed: "alert", "no result": "cross" };

function picture({ mimeType, data }) {
  if (!PICTURE_TYPES.includes(mimeType)) return h("p.aside", `An image of type ${mimeType}, which is not shown.`);
  return h("img", { src: `data:${mimeType};base64,${data}`, alt: "An image in the message" });
}

function verbatim(selector, content) {
  return blocksOf(content).map((block) =>
    block.type === "image" ? picture(block) : clipped(selector, textOf([block])),
  );
}

export function userMessage(content, note) {
  const bubble = h("div.bubble", { dir: "auto" }, verbatim("p", content));
  return h("article.user", { ariaLabel: "User" }, bubble, note && h("div.aside", note));
}

export function unsentMessage(sent) {
  const edit = () => {
    const box = byId("message");
    box.value = [sent.content, box.value].filter(Boolean).join("\n");
    box.focus();
    box.dispatchEvent(new Event("input"));
    discard(sent);
  };
  const refused = sent.refusal && [`Not sent. ${sent.refusal} `, h("button", { onclick: edit }, "Edit")];
  const node = userMessage(sent.content, refused || (sent.retrying && "Not sent yet. Trying again…"));
  node.classList.add(refused ? "refused" : "unsent");
  return node;
}

/** Draw an answer's text, thinking and images into `node`. Its tool calls are items of their own. */
export function drawAnswer(node, blocks, { streaming = false } = {}) {
  const items = blocks.flatMap((block, key) => {
    const item = { key, stamp: block.type };
    if (block.type === "image") return { ...item, build: () => picture(block) };
    if (!isProse(block)) return [];
    if (block.type === "text") {
      return { ...item, build: () => h("div.prose"), update: (prose) => drawMarkdown(prose, block.text) };
    }
    const build = () => h("details.thinking", h("summary", h("span"), h("span.hint"), icon("chevron")), h("div.prose"));
    const update = ({ firstChild: summary, lastChild: body }) => {
      const now = streaming && key === blocks.length - 1;
      setText(summary.children[0], now ? "Thinking…" : "Thought");
      setText(summary.children[1], excerpt(now ? block.thinking.trimEnd().split("\n").at(-1) : block.thinking));
      drawMarkdown(body, block.thinking);
    };
    return { ...item, build, update };
  });
  reconcile(node, items);
  return node;
}

export const answerShell = () => h("article.assistant", { ariaLabel: "Agent" });

const isProse = (block) => block.type === "image" || (block.type !== "toolCall" && block[block.type].trim());

export const hasProse = (message) => blocksOf(message.content).some(isProse);

export function assistantMessage(message) {
  const node = drawAnswer(answerShell(), blocksOf(message.content));
  if (ENDINGS.has(message.stopReason)) node.append(h("div.aside", ENDINGS.get(message.stopReason)));
  return node;
}

/** An answer that was cut and then given again. Shown in full, it would read as the same thing said twice. */
export function abandonedAnswer(message) {
  return fold("details.thinking", [h("span", "Unfinished attempt")], () => markdown(textOf(message.content)));
}

/** The item for a call: `{key, name, args?, result?, live?}`, in one of the states of TOOL_ICONS. */
export function toolItem({ key, name, args, result, live }, state) {
  const build = () => {
    const label = [h("b", excerpt(name)), h("span.hint", unmasked(excerpt(args)))];
    const summary = h("summary", h("span.mark"), label, h("span.state"), icon("chevron"));
    return h("details.tool", summary, h("div.body"));
  };
  const output = result?.content ?? live?.output;
  const update = (node) => {
    node.dataset.state = state;
    reconcile(node.querySelector(".mark"), [{ key: state, build: () => icon(TOOL_ICONS[state]) }]);
    setText(node.querySelector(".state"), state === "done" ? "" : state);
    const parts = [
      args !== undefined && { key: "arguments", build: () => h("section", fields(args)) },
      output && { key: "output", stamp: output, build: () => h("section.output", verbatim("pre", output)) },
    ];
    node.ontoggle = () => reconcile(node.lastChild, parts.filter(Boolean));
    if (node.open) node.ontoggle();
  };
  return { key, build, update };
}
