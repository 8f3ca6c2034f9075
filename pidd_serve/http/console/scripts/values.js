// Text and JSON that must be shown exactly: code, a tool's arguments and output, and what an ask is about.

import { h } from "./dom.js";
import { isRecord, pretty } from "./wording.js";

// Laying out megabytes of text would freeze the tab, so more than this takes a click.
const SHOWN_CHARS = 50_000;
const MAX_FIELD_DEPTH = 2;
const COPIED_MS = 1500;
// Characters that show as nothing or reorder their neighbours, and so could make a command read as another.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ufeff]|\r(?!\n)/g;

export function unmasked(text) {
  return text.replace(UNSEEN, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Text as it is, with a button for the rest if it is very long. */
export function clipped(selector, text) {
  const node = h(selector, text.slice(0, SHOWN_CHARS));
  if (text.length > SHOWN_CHARS) {
    const label = `Show all ${text.length.toLocaleString()} characters`;
    node.append(h("button.more", { onclick: () => node.replaceChildren(text) }, label));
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

export function codeBlock(language, code) {
  const text = clipped("pre", code);
  const copy = h("button.plain", "Copy");
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(code);
      copy.textContent = "Copied";
    } catch {
      // There is no clipboard over plain HTTP from another machine.
      getSelection().selectAllChildren(text);
      copy.textContent = "Selected";
    }
    setTimeout(() => (copy.textContent = "Copy"), COPIED_MS);
  };
  return h("div.code", h("div.heading", h("span", language), copy), text);
}
