// The reader's place in the conversation: at its end, or held still while things change around it.

import { changed } from "../common/changes.js";
import { byId } from "../common/dom.js";
import { run } from "./state.js";

const NEAR_END_PX = 32;
const ASK_MARGIN_PX = 12;

const scroller = byId("scroller");
const thread = byId("conversation");
const begunAsks = new WeakSet();

let following = true;
let lastTop = 0;

export const isFollowing = () => following;

/** From the top of the view. */
const topOf = (node) => node.getBoundingClientRect().top - scroller.getBoundingClientRect().top;

export function followLatest() {
  [following, lastTop] = [true, 0];
  if (run.past) {
    run.past = null;
    changed();
  }
  keepingPlace(() => {});
}

export function showNode(node) {
  following = false;
  scroller.scrollTop += topOf(node) - Math.max((scroller.clientHeight - node.offsetHeight) / 2, ASK_MARGIN_PX);
  settle();
}

/** Stay at the end, or else keep what is being read where it is. Safari has no scroll anchoring of its own. */
export function keepingPlace(change) {
  noticeMove(); // A scroll's event comes a frame late, and a fast stream would undo the scroll before that.
  const anchors = following ? [] : anchorNodes();
  const tops = anchors.map(topOf);
  change();
  const kept = anchors.findIndex((node) => node.isConnected);
  if (following) goToEnd();
  else if (kept >= 0 && topOf(anchors[kept]) !== tops[kept]) scroller.scrollTop += topOf(anchors[kept]) - tops[kept];
  settle();
}

/** The item at the top of the view, and its neighbours in case it goes. Those below move when it grows, so they come last. */
function anchorNodes() {
  const nodes = [...thread.children];
  const first = nodes.findIndex((node) => topOf(node) + node.offsetHeight > 0);
  return [0, -1, 1, 2].map((step) => nodes[first + step]).filter(Boolean);
}

/** An ask is to be read from its start, even if its buttons are then out of sight. */
function goToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  const ask = thread.querySelector(".ask");
  if (!ask || begunAsks.has(ask) || topOf(ask) >= 0) return;
  begunAsks.add(ask);
  scroller.scrollTop += topOf(ask) - ASK_MARGIN_PX;
  following = false;
}

function settle() {
  lastTop = scroller.scrollTop;
  byId("latest").hidden = following;
}

function noticeMove() {
  const fromEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const movedUp = scroller.scrollTop < lastTop && fromEnd > 1;
  const reachedEnd =
    fromEnd <= 1 ? scroller.scrollTop !== lastTop : scroller.scrollTop > lastTop && fromEnd < NEAR_END_PX;
  following = !run.past && !movedUp && (following || reachedEnd);
  settle();
}

scroller.addEventListener("scroll", noticeMove, { passive: true });
// Somebody who opens a fold means to read it, and must not be carried past it.
thread.addEventListener("click", ({ target }) => {
  if (target.closest("details:not([open]) > summary") && scroller.scrollHeight > scroller.clientHeight)
    following = false;
});
const stayAtEnd = () => following && keepingPlace(() => {});
thread.addEventListener("load", stayAtEnd, { capture: true });
new ResizeObserver(stayAtEnd).observe(scroller);
byId("latest").onclick = () => {
  followLatest();
  scroller.focus();
};
