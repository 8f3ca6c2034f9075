// The agent's message: formatted, or as it was written.

import { fold, h, icon, iconButton, reconcile, setText } from "../common/dom.js";
import { terminalText } from "../common/terminal.js";
import { clipped, fields } from "../common/values.js";
import { blocksOf, costOf, dollars, excerpt, textOf } from "../common/wording.js";
import { attachment } from "./attachments.js";
import { copyButton } from "./copying.js";
import { drawMarkdown, markdown } from "./markdown.js";
import { picture } from "./messages.js";
import { run } from "./state.js";

const ENDINGS = new Map([
  ["aborted", "Cut short"],
  ["error", "Cut short by an error"],
  ["length", "Cut short at the model's length limit"],
]);

const DIFF_OR_COLOUR = /^(diff --git |@@ -\d|-.*\n\+|\+.*\n-(?!-))|\x1b\[/m;

/** A command's output is no Markdown: the lines of a diff would become two equal bullets. */
export const isVerbatim = () => run.status?.harness === "exec";

/** A `chat` token is not told the harness, and any agent may pass output on without a code fence. */
const isOutput = (text) => isVerbatim() || (DIFF_OR_COLOUR.test(text) && !/^(```|~~~)/m.test(text));

const isProse = (block) => ["image", "file"].includes(block.type) || (block.text ?? block.thinking)?.trim();

export const hasProse = (message) => "data" in message || blocksOf(message.content).some(isProse);
export const answerShell = () => h("article.assistant", { ariaLabel: "Agent" });

/** Draw an answer's text, thinking, images and files into `node`. Its tool calls are items of their own. */
export function drawAnswer(node, blocks, { streaming = false, raw = false, footer = [] } = {}) {
  const items = blocks.flatMap((block, key) => {
    if (!isProse(block)) return [];
    const isNewest = streaming && key === blocks.length - 1;
    return { key, stamp: block.type, ...blockItem(block, raw, isNewest) };
  });
  reconcile(node, [...items, ...footer]);
  return node;
}

function blockItem(block, raw, isNewest) {
  const { type, text, thinking } = block;
  if (type === "image") return { build: () => picture(block) };
  if (type === "file") return { build: () => attachment(block.path) };
  if (type === "text" && raw) return { stamp: "raw", build: () => clipped("pre.written", text) };
  if (type === "text" && isOutput(text)) {
    return { stamp: text.length, build: () => clipped("pre.written", text, terminalText) };
  }
  if (type === "text") return { build: () => h("div.prose"), update: (prose) => drawMarkdown(prose, text) };
  const build = () => h("details.thinking", h("summary", h("span"), h("span.hint"), icon("chevron")), h("div.prose"));
  const update = ({ firstChild: summary, lastChild: body }) => {
    setText(summary.children[0], isNewest ? "Thinking…" : "Thought");
    setText(summary.children[1], excerpt(isNewest ? thinking.trimEnd().split("\n").at(-1) : thinking));
    drawMarkdown(body, thinking);
  };
  return { build, update };
}

export function assistantMessage(message) {
  const [node, blocks] = [answerShell(), blocksOf(message.content)];
  const written = textOf(blocks.filter(({ type }) => type === "text"));
  const toggle = iconButton("code", "Show as written", () => draw(toggle.ariaPressed !== "true"));
  const cost = costOf(message) && h("span.aside", dollars(costOf(message)));
  const parts = [
    "data" in message && h("div.subject", fields(message.data)),
    ENDINGS.has(message.stopReason) && h("div.aside", ENDINGS.get(message.stopReason)),
    written.trim() && h("div.extras", copyButton("Copy as written", written), toggle, cost),
  ];
  const footer = parts.filter(Boolean).map((part) => ({ key: part, build: () => part }));
  const draw = (raw) => {
    toggle.ariaPressed = raw;
    return drawAnswer(node, blocks, { raw, footer });
  };
  return draw(false);
}

/** An answer that was cut and then given again. Shown in full, it would read as the same thing said twice. */
export function abandonedAnswer(message) {
  const text = textOf(message.content);
  const body = () => (isOutput(text) ? clipped("pre", text, terminalText) : markdown(text));
  return fold("details.thinking", [h("span", "Unfinished attempt")], body);
}
