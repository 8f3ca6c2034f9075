// Builds elements from markdown-it's tokens. Its own renderer makes HTML from strings, which the page's policy forbids.

import { h, reconcile } from "../common/dom.js";
import { clipped } from "../common/values.js";
import { copyButton } from "./copying.js";

// Longer than any answer that is meant to be read. Past this, text is shown as it is.
const MAX_MARKDOWN_CHARS = 100_000;
// So is a block with more tokens than this, since tens of thousands of nodes take seconds to lay out.
const MAX_BLOCK_TOKENS = 10_000;
const MAX_INLINE_DEPTH = 16;
const TASK = /^\[([ xX])\] /;

const parser = globalThis.markdownit({ html: false, linkify: true, maxNesting: 20 });
// A relative link would lead to one of the door's routes, and any other scheme could run something.
parser.validateLink = (href) => /^(https?:\/\/|mailto:)/i.test(href);
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // `setup.py` is no address.

/** Show `text` in `parent`. As an answer streams, only the blocks that changed are built again. */
export function drawMarkdown(parent, text) {
  const whole = [{ stamp: text.length, build: () => clipped("p", text) }];
  const blocks = text.length > MAX_MARKDOWN_CHARS ? whole : parseBlocks(text);
  reconcile(
    parent,
    blocks.map((block, key) => ({ ...block, key })),
  );
  return parent;
}

export const markdown = (text) => drawMarkdown(h("div.prose"), text);

function parseBlocks(text) {
  const [lines, found, groups] = [text.split(/\r\n?|\n/), {}, []];
  for (const token of parser.parse(text, found)) {
    if (token.level === 0 && token.nesting >= 0) groups.push([]);
    groups.at(-1).push(token);
  }
  // A link may be defined further down.
  const references = Object.keys(found.references ?? {}).length;
  return groups.map((tokens) => {
    const source = lines.slice(...tokens[0].map).join("\n");
    const size = tokens.reduce((sum, { children }) => sum + 1 + (children?.length ?? 0), 0);
    const build = () => (size > MAX_BLOCK_TOKENS ? clipped("p", source) : fill(h("div"), tokens).firstChild);
    return { stamp: `${references} ${source}`, build };
  });
}

function fill(parent, tokens) {
  const open = [parent];
  for (const token of tokens) {
    const into = open.at(-1);
    if (token.nesting < 0) open.pop();
    else if (token.type === "inline") fill(into, withTick(token.children, into));
    else if (token.nesting === 0) into.append(leaf(token, into));
    else open.push(open.length > MAX_INLINE_DEPTH && !token.block ? into : openIn(into, token));
  }
  return parent;
}

function withTick(children, paragraph) {
  const [first] = children;
  if (first?.type === "text" && paragraph.matches("li > :first-child")) {
    first.content = first.content.replace(TASK, (_, tick) => (tick === " " ? "☐ " : "☑ "));
  }
  return children;
}

/** Returns the element that the token's content goes in. */
function openIn(parent, token) {
  const { tag } = token;
  if (tag === "table") return parent.appendChild(h("div.table", { tabIndex: 0 })).appendChild(h("table"));
  if (tag === "a") return parent.appendChild(anchor(token.attrGet("href")));
  // The page has the first two levels.
  if (/^h\d$/.test(tag)) return parent.appendChild(h(`h${Math.min(Number(tag[1]) + 2, 6)}`, { dir: "auto" }));
  const node = parent.appendChild(h(tag === "s" ? "del" : tag));
  const side = token.attrGet("style")?.match(/center|right/);
  if (side) node.className = side[0];
  if (tag === "p") node.dir = "auto";
  if (tag === "ol") node.start = token.attrGet("start") ?? 1;
  return node;
}

function leaf({ type, content, info, attrs }, parent) {
  if (type === "fence" || type === "code_block")
    return codeBlock(info.trim().split(/\s/)[0], content.replace(/\n$/, ""));
  if (type === "code_inline") return h("code", content);
  if (type === "hr") return h("hr");
  if (type === "softbreak" || type === "hardbreak") return "\n";
  if (type !== "image") return content;
  // An image is a link, so that nothing loads by itself.
  const href = Object.fromEntries(attrs).src;
  return parent.closest("a") ? `Image: ${content}` : anchor(href, `Image: ${content || href}`);
}

function anchor(href, words) {
  // markdown-it does not check an empty address, which would lead to this page.
  return href ? h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, words) : h("span", words);
}

function codeBlock(language, code) {
  const text = Object.assign(clipped("pre", code), { tabIndex: 0 });
  return h("div.code", h("div.heading", h("span", language), copyButton("Copy", code)), text);
}
