// Draws the conversation, follows its end, and pages back through its history.

import { openAsk } from "./asks.js";
import { byId, h, reconcile } from "./dom.js";
import { loadEarlier } from "./connection.js";
import { answerShell, drawAnswer, unsentMessage } from "./messages.js";
import { forgetOldEntries, hasEarlier, isBusy, report, run } from "./run.js";
import { readTranscript } from "./transcript.js";

const NEAR_END_PX = 32;
const NEAR_START_PX = 400;
// A stretch of the journal may hold nothing to show. One request for more reads past this many such pages.
const MAX_EMPTY_PAGES = 10;

const scroller = byId("scroller");
const thread = byId("conversation");
const earlier = byId("earlier");

let transcript = { revision: -1 };
let following = true;
let lastTop = 0;
let paging = false;

export function drawConversation() {
  if (following && !paging) forgetOldEntries();
  const onlyDeltas = transcript.revision === run.revision;
  if (!onlyDeltas) transcript = { ...readTranscript(), revision: run.revision };
  const items = [...transcript.items, ...transcript.liveCalls, ...presentItems()];
  keepingPlace(() => {
    reconcile(
      thread,
      onlyDeltas ? items.map((item) => (item.key === "partial" ? item : { ...item, update: null })) : items,
    );
    earlier.hidden = !hasEarlier();
    byId("welcome").hidden = !run.loaded || items.length > 0 || hasEarlier();
  });
}

export function followLatest() {
  following = true;
  keepingPlace(() => {});
}

/** What is going on now, below all that the journal holds. */
function presentItems() {
  const working = isBusy() && run.link.state === "live" && run.status.turn?.state !== "waiting";
  const drawPartial = (node) => drawAnswer(node, run.partial, { streaming: true });
  return [
    run.partial && { key: "partial", build: answerShell, update: drawPartial },
    ...Array.from(run.asks.values(), (ask) => ({ key: `${ask.id} ${ask.requestId}`, build: () => openAsk(ask) })),
    working && !run.asks.size && { key: "pulse", build: () => h("div.pulse", h("i"), h("i"), h("i")) },
    ...run.outbox.map((sent) => ({
      key: sent.requestId,
      stamp: sent.refusal ?? sent.retrying,
      build: () => unsentMessage(sent),
    })),
  ].filter(Boolean);
}

/** Stay at the end, or else keep what is being read where it is. Safari has no scroll anchoring of its own. */
function keepingPlace(change) {
  const top = (node) => node.getBoundingClientRect().top;
  const inView = following ? [] : [...thread.children].filter((node) => top(node) >= top(scroller)).slice(0, 3);
  const tops = inView.map(top);
  change();
  const kept = inView.findIndex((node) => node.isConnected);
  if (following) scroller.scrollTop = scroller.scrollHeight;
  else if (kept >= 0 && top(inView[kept]) !== tops[kept]) scroller.scrollTop += top(inView[kept]) - tops[kept];
  lastTop = scroller.scrollTop;
  byId("latest").hidden = following;
}

function noticeScroll() {
  const fromEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const movedUp = scroller.scrollTop < lastTop && fromEnd > 1;
  following = !movedUp && (following || fromEnd < NEAR_END_PX);
  lastTop = scroller.scrollTop;
  byId("latest").hidden = following;
  if (movedUp && lastTop < NEAR_START_PX) showEarlier();
}

async function showEarlier() {
  if (paging) return;
  paging = true;
  const shown = readTranscript().items.length;
  try {
    for (let pages = 0; hasEarlier() && pages < MAX_EMPTY_PAGES && readTranscript().items.length === shown; pages++) {
      if (!document.hidden) await loadEarlier();
    }
  } catch (error) {
    report(error);
  }
  paging = false;
}

scroller.addEventListener("scroll", noticeScroll, { passive: true });
// Somebody who opens a fold means to read it, and must not be carried past it.
thread.addEventListener("click", ({ target }) => {
  if (target.closest("details:not([open]) > summary") && scroller.scrollHeight > scroller.clientHeight)
    following = false;
});
thread.addEventListener("load", () => following && followLatest(), { capture: true });
new ResizeObserver(() => following && followLatest()).observe(scroller);
earlier.onclick = showEarlier;
byId("latest").onclick = () => {
  followLatest();
  scroller.focus();
};
