// Draws the conversation, and pages through its history as it is read.

import { openAsk } from "../common/asks.js";
import { changed, changes } from "../common/changes.js";
import { report } from "../common/commands.js";
import { byId, fold, h, reconcile, setText } from "../common/dom.js";
import { haltCard } from "../common/halts.js";
import { counted, excerpt, textOf } from "../common/wording.js";
import { answerShell, drawAnswer, isVerbatim } from "./answers.js";
import { PAGE_ENTRIES } from "./connection.js";
import { aim } from "./door.js";
import { loadAround, loadEarlier, loadLater } from "./history.js";
import { inputOf } from "./inputs.js";
import { outbox } from "./outbox.js";
import { isFollowing, keepingPlace, showNode } from "./place.js";
import { forgetOldEntries, hasEarlier, isBusy, newestAbout, run, shownEntries } from "./state.js";
import { readTranscript } from "./transcript.js";
import { unsentMessage } from "./unsent.js";

const NEAR_START_PX = 400;
// A stretch of the journal may hold nothing to show, as a long queue does. One request for more reads past this much of
// it, in pages that grow.
const MAX_EMPTY_ENTRIES = 40_000;
const MAX_PAGE_ENTRIES = 2000;

const view = byId("scroller");
const list = byId("conversation");

let transcript = { revision: -1 };
let paging = false;
let stuckAt = null; // The oldest entry, if paging past it has failed or found nothing. Only a click tries again.
let sought = null; // The id of an entry to jump to.

export function drawConversation() {
  if (isFollowing() && !paging) forgetOldEntries();
  const onlyDeltas = transcript.revision === changes.revision;
  if (!onlyDeltas) transcript = { ...readTranscript(), revision: changes.revision };
  const items = run.past ? transcript.items : [...transcript.items, ...transcript.liveCalls, ...presentItems()];
  const drawn = onlyDeltas ? items.map((item) => (item.key === "partial" ? item : { ...item, update: null })) : items;
  keepingPlace(() => {
    reconcile(list, drawn);
    byId("earlier").hidden = !hasEarlier();
    byId("later").hidden = !run.past;
    byId("pruned").hidden = !run.pruned || hasEarlier();
    byId("welcome").hidden = !run.loaded || items.length > 0 || hasEarlier() || run.pruned;
  });
  if (sought) showHit();
  if (view.scrollHeight <= view.clientHeight) pageBackIfNeeded();
}

/** What is going on now, below all that the journal holds. */
function presentItems() {
  const working = isBusy() && run.link.state === "live" && run.turn?.state !== "waiting";
  const drawPartial = (node) => drawAnswer(node, run.partial, { streaming: true });
  const held = run.status?.held?.filter(({ requestId }) => !newestAbout("door.turn", requestId)) ?? [];
  return [
    run.partial && { key: "partial", stamp: isVerbatim(), build: answerShell, update: drawPartial },
    held.length && { key: "held", stamp: JSON.stringify(held), ...earlierHalts(held) },
    ...Array.from(run.asks.values(), (ask) => ({ key: `${ask.id} ${ask.requestId}`, build: () => openAsk(ask, aim) })),
    working && !run.asks.size && { key: "pulse", build: () => h("div.pulse", h("i"), h("i"), h("i")) },
    ...outbox.map((sent) => ({ key: sent, stamp: sent.refusal ?? sent.slow, build: () => unsentMessage(sent) })),
  ].filter(Boolean);
}

function earlierHalts(held) {
  const cards = () => held.map((turn) => [h("p.hint"), haltCard(turn, aim)]);
  const build = () => {
    const node = fold("details.halts", [h("b", `${counted(held.length, "earlier turn")} on hold`)], cards);
    node.ontoggle = () => changed();
    return node;
  };
  const update = (node) =>
    node.querySelectorAll(".body > .hint").forEach((line, index) => {
      const input = inputOf(held[index].requestId);
      setText(line, input ? excerpt(textOf(input.content)) : held[index].requestId);
    });
  return { build, update };
}

export async function jumpTo(id, signal) {
  await loadAround(id, signal);
  sought = id;
  changed();
}

function showHit() {
  const { items } = transcript;
  const exact = items.findIndex((item) => item.resultId === sought || item.entry === sought);
  const node = list.children[exact >= 0 ? exact : items.findLastIndex((item) => item.entry < sought)];
  sought = null;
  if (!node) return;
  list.querySelector(".hit")?.classList.remove("hit");
  node.classList.add("hit");
  if (node.matches("details")) node.open = true;
  node.tabIndex = -1;
  node.focus({ preventScroll: true });
  showNode(node);
}

function pageBackIfNeeded() {
  if (hasEarlier() && stuckAt !== shownEntries()[0]) showEarlier();
}

async function showEarlier() {
  if (paging) return;
  paging = true;
  const shown = readTranscript().items.length;
  const foundNothing = () => readTranscript().items.length <= shown;
  try {
    for (let done = 0; hasEarlier() && done < MAX_EMPTY_ENTRIES && foundNothing();) {
      const limit = Math.min(Math.max(done, PAGE_ENTRIES), MAX_PAGE_ENTRIES);
      await loadEarlier(limit);
      done += limit;
    }
  } catch (error) {
    report(error);
  }
  stuckAt = foundNothing() ? shownEntries()[0] : null;
  paging = false;
  changed();
}

view.addEventListener("scroll", () => !isFollowing() && view.scrollTop < NEAR_START_PX && pageBackIfNeeded());
byId("earlier").onclick = showEarlier;
byId("later").onclick = () => loadLater().catch(report);
