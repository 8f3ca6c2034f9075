// Text and JSON that must be shown exactly: code, a tool's arguments and output, and what an ask is about.

import { h } from "./dom.js";
import { isRecord, pretty } from "./wording.js";

// Laying out megabytes of text would freeze the tab, so more than this takes a click.
const SHOWN_CHARS = 50_000;
const MAX_FIELD_DEPTH = 2;
// Characters that show as nothing or reorder their neighbours, and so could make a command read as another.
const UNSEEN =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff]|\r(?!\n)/g;

export function unmasked(text) {
  return text.replace(UNSEEN, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Text as it is, or as `draw` gives it, with a button for the rest if it is very long. */
export function clipped(selector, text, draw = (whole) => whole) {
  const node = h(selector, draw(text.slice(0, SHOWN_CHARS)));
  if (text.length > SHOWN_CHARS) {
    const label = `Show all ${text.length.toLocaleString()} characters`;
    node.append(h("button.more", { onclick: () => node.replaceChildren(draw(text)) }, label));
  }
  return node;
}

/** Any JSON value. An object is a list of its fields, so that strings in it are free of quotes and escapes. */
export function fields(value, depth = 0) {
  if (!isRecord(value) || !Object.keys(value).length || depth === MAX_FIELD_DEPTH) {
    return clipped("pre", unmasked(pretty(value)));
  }
  const rows = Object.entries(value).map(([name, each]) => [h("dt", unmasked(name)), h("dd", fields(each, depth + 1))]);
  return h("dl.fields", rows.flat());
}
