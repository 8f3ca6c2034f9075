// Text and JSON that must be shown exactly: code, a tool's arguments and output, and what an ask is about.

import { h } from "./dom.js";
import { isRecord, pretty } from "./wording.js";

// Laying out megabytes of text would freeze the tab, so more than this takes a click.
const SHOWN_CHARS = 50_000;
const MAX_FIELD_DEPTH = 2;
// Without its quotes, such a string would read as nothing, or as the opposite of what a program makes of it.
const LIKE_NO_STRING = /^(\s*|true|false|null)$/;
// Characters that show as nothing or reorder their neighbours, and so could make a command read as another.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufff9-\ufffb\p{DI}]|\r(?!\n)/gu;
// Emoji and many scripts need joiners and selectors. After an ASCII character they only hide.
const SHAPING = /^[^\0-\x7f][\u200c\u200d\ufe0e\ufe0f]$/;

export function unmasked(text) {
  return text.replace(UNSEEN, (char, at) => {
    if (SHAPING.test(text.charAt(at - 1) + char)) return char;
    const code = char.codePointAt(0).toString(16);
    return char.length > 1 ? `\\u{${code}}` : `\\u${code.padStart(4, "0")}`;
  });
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
    const needsQuotes = depth > 0 && typeof value === "string" && LIKE_NO_STRING.test(value);
    return clipped("pre", unmasked(needsQuotes ? JSON.stringify(value) : pretty(value)));
  }
  const rows = Object.entries(value).map(([name, each]) => [h("dt", unmasked(name)), h("dd", fields(each, depth + 1))]);
  return h("dl.fields", rows.flat());
}
