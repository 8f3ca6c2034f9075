// Everything that waits for a person, in any run: asks and held turns, each answered in place.

import { openAsk } from "../common/asks.js";
import { changed } from "../common/changes.js";
import { byId, h, reconcile, setText } from "../common/dom.js";
import { announce } from "../common/frame.js";
import { haltCard, haltTitle } from "../common/halts.js";
import { request } from "../common/requests.js";
import { unmasked } from "../common/values.js";
import { excerpt } from "../common/wording.js";
import { PAGE_ITEMS, board, runPath, want, wanted } from "./board.js";

const inbox = byId("inbox");
const canHover = matchMedia("(hover: hover)");

// In the order in which they came, so that a new one never pushes another from under the pointer.
const shownItems = new Map();
let hasListed = false;

export const waitingCount = () => (board.counts ? board.counts.asks + board.counts.held : 0);

function doorOf(name, key) {
  return {
    name,
    async post(route, body, signal) {
      await request(runPath(name) + route, { body, signal });
      shownItems.get(key)?.settle();
      want();
    },
    async stillHalted({ requestId, entry }, signal) {
      const { held } = await request(`held?${new URLSearchParams({ after: `${name}/` })}`, { signal });
      return held.some((turn) => turn.run === name && turn.requestId === requestId && turn.entry === entry);
    },
  };
}

function inboxItem(key, run, news, card, context) {
  const link = h("a", { href: runPath(run) }, run);
  const item = {
    key,
    news: `${run}: ${news}`,
    settle: () => (item.settledHere = true),
    build() {
      const head = h("div.source", link, context && h("span.hint", { dir: "auto" }, unmasked(excerpt(context))));
      return h(
        "article",
        { ariaLabel: run },
        head,
        card(() => doorOf(run, key)),
      );
    },
    update: (node) => (node.inert = Boolean(item.gone)),
  };
  return [key, item];
}

const askItem = (ask) =>
  inboxItem(`${ask.run} ask ${ask.id}`, ask.run, excerpt(ask.question), (aim) => openAsk(ask, aim));
const heldItem = (turn) =>
  inboxItem(`${turn.run} turn ${turn.entry}`, turn.run, haltTitle(turn), (aim) => haltCard(turn, aim), turn.input);

export function drawInbox() {
  const current = new Map([...board.asks.map(askItem), ...board.held.map(heldItem)]);
  // What somebody else has settled keeps its room while the pointer is here, for the same reason.
  const holdsStill = board.counts && canHover.matches && inbox.matches(":hover");
  for (const [key, item] of shownItems) {
    item.gone = !current.has(key);
    if (item.gone && (item.settledHere || !holdsStill)) shownItems.delete(key);
  }
  const added = [...current].filter(([key]) => !shownItems.has(key));
  for (const [key, item] of added) shownItems.set(key, item);
  if (hasListed && added.length)
    announce(added.length > 1 ? `${added.length} more wait for a person.` : added[0][1].news);
  hasListed = Boolean(board.counts);

  reconcile(byId("inbox-items"), [...shownItems.values()]);
  for (const id of ["inbox-count", "inbox-badge"])
    setText(byId(id), waitingCount() ? waitingCount().toLocaleString() : "");
  byId("no-items").hidden = !board.counts || shownItems.size > 0;
  byId("more-items").hidden = !board.more;
}

inbox.onpointerleave = () => changed();
byId("more-items").onclick = () => want({ items: wanted.items + PAGE_ITEMS });
