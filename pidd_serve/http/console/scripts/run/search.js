// Searches the whole history on the server, and jumps to a hit.

import { changed } from "../common/changes.js";
import { report } from "../common/commands.js";
import { byId, h, reconcile, setText } from "../common/dom.js";
import { isCalledOff } from "../common/requests.js";
import { newestOnly, read } from "../common/retries.js";
import { session } from "../common/session.js";
import { unmasked } from "../common/values.js";
import { blocksOf, counted, when } from "../common/wording.js";
import { jumpTo } from "./conversation.js";
import { makeRoom } from "./panels.js";
import { keyOf } from "./state.js";

const PAGE_HITS = 30;
const TYPING_MS = 250;
const CONTEXT_CHARS = 50;
const SPEAKERS = { user: "User", assistant: "Agent", toolResult: "Tool" };

const [nextSearch, nextJump] = [newestOnly(), newestOnly()];
const noSearch = () => ({ text: "", hits: [], more: false, note: "", session: session.ended });

let search = noSearch();
let typingTimer;

export function drawSearch() {
  if (search.session !== session.ended) [search, byId("sought").value] = [noSearch(), ""];
  const { text, hits, more, note } = search;
  setText(byId("search-note"), note);
  byId("more-hits").hidden = !more;
  reconcile(
    byId("hits"),
    hits.map((entry) => ({ key: keyOf(entry), stamp: text, build: () => hitRow(entry, text) })),
  );
}

/** The newest first. `earlier` are the hits so far. */
async function find(text, earlier = []) {
  const signal = nextSearch();
  const own = (search = { ...noSearch(), text, hits: earlier, note: text && "Searching…" });
  changed();
  if (!text) return;
  const query = new URLSearchParams({
    q: text,
    limit: PAGE_HITS,
    ...(earlier.length && { before: earlier.at(-1).id }),
  });
  try {
    const { entries } = await read(`entries?${query}`, { signal });
    [own.hits, own.more] = [[...earlier, ...entries.reverse()], entries.length === PAGE_HITS];
    own.note = own.hits.length
      ? `${own.more ? "The newest " : ""}${counted(own.hits.length, "message")}`
      : "Nothing found.";
  } catch (error) {
    if (!isCalledOff(error)) own.note = error.code === "NOT_FOUND" ? "Nothing found." : error.message;
  }
  changed();
}

function hitRow({ id, at, model: [message] }, text) {
  const said = blocksOf(message.content)
    .map((block) => block.text ?? block.thinking ?? block.path ?? "")
    .join(" ");
  const found = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu").exec(said);
  const [start, end] = found ? [found.index, found.index + found[0].length] : [0, 0];
  const before = (start > CONTEXT_CHARS ? "…" : "") + said.slice(Math.max(start - CONTEXT_CHARS, 0), start);
  const words = [
    unmasked(before),
    found && h("mark", unmasked(found[0])),
    unmasked(said.slice(end, end + 3 * CONTEXT_CHARS)),
  ];
  const onclick = () => {
    makeRoom();
    jumpTo(id, nextJump()).catch(report);
  };
  const head = h("span.heading", h("b", SPEAKERS[message.role]), h("time.aside", when(at)));
  return h("li", h("button.row.found", { onclick }, head, h("span.snippet", { dir: "auto" }, words)));
}

function searchAfter(ms) {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => find(byId("sought").value.trim()), ms);
}

byId("sought").oninput = () => searchAfter(TYPING_MS);
byId("search-form").onsubmit = (event) => {
  event.preventDefault();
  searchAfter(0);
};
byId("more-hits").onclick = () => find(search.text, search.hits);
