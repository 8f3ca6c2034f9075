// Messages that the stream has not shown yet. They go in order, and outlast the tab with their ids, so each is taken once.

import { changed, until } from "../common/changes.js";
import { SLOW_MS, report } from "../common/commands.js";
import { isCalledOff } from "../common/requests.js";
import { insist } from "../common/retries.js";
import { session, subject } from "../common/session.js";
import { lastingStorage, randomId, tabStorage } from "../common/storage.js";
import { doubtLink } from "./connection.js";
import { aim, currentTarget } from "./door.js";
import { watchEntries } from "./state.js";

const KEPT = "unsent ";
// The stream shows a message about when its reply comes. One that is this late has died, or is past it already.
const STREAM_LAG_MS = 3000;
const tab = tabStorage.get("tab") ?? randomId(8);
tabStorage.set("tab", tab);

/** Each is `{body, target, by, tab, at, refusal?}`, and in memory also `slow`, `taken` and `control`. */
export const outbox = [];

const isDue = (sent) => !sent.refusal && !sent.taken;
export const isSending = () => outbox.some(isDue);

function keep({ body, target, by, at, refusal }) {
  lastingStorage.set(KEPT + body.requestId, { body, target, by, tab, at, refusal });
  changed();
}

function enqueue(body) {
  const sent = { body, target: currentTarget(), by: subject(), at: Date.now() };
  setTimeout(() => markSlow(sent), SLOW_MS);
  outbox.push(sent);
  keep(sent);
  report(null);
}

function markSlow(sent) {
  sent.slow = !sent.taken;
  changed();
}

export const send = (content, whenBusy) => enqueue({ requestId: `web-${randomId(12)}`, content, whenBusy });

/** To the run that the page shows now. */
export function sendAgain(sent) {
  discard(sent);
  enqueue(sent.body);
}

export function discard(sent) {
  if (outbox.includes(sent)) outbox.splice(outbox.indexOf(sent), 1);
  lastingStorage.set(KEPT + sent.body.requestId, null);
  changed();
}

export function holdBack(sent) {
  sent.refusal = "It was cancelled. If it had already left, it will still appear.";
  sent.control?.abort();
  keep(sent);
}

export const holdBackUnsent = () => outbox.filter(isDue).forEach(holdBack);

/** What this tab left goes on by itself. What another left may be old, or under way there, so it waits for a click. */
function takeLeftovers() {
  const names = lastingStorage.names().filter((name) => name.startsWith(KEPT));
  const mine = names.map(lastingStorage.get).filter((sent) => sent?.by === subject());
  for (const sent of mine.sort((one, other) => one.at - other.at)) {
    if (sent.tab !== tab) sent.refusal ??= "It was written in another tab.";
    outbox.push({ ...sent, slow: true });
  }
  changed();
}

function stopAwaiting(sent) {
  if (!outbox.includes(sent)) return;
  discard(sent);
  doubtLink();
}

async function deliver(sent) {
  const { signal } = (sent.control = new AbortController());
  const door = aim(sent.target);
  const attempt = async (ended) => {
    // Which run it goes to must outlast a reload, and may be known only now.
    if (!sent.target.run) await door.check(ended, () => outbox.includes(sent) && keep(sent));
    await door.post("submit", sent.body, ended);
  };
  try {
    await insist(attempt, { signal, onRetry: () => markSlow(sent) });
    // It stays on the page until the stream shows it.
    Object.assign(sent, { taken: true, slow: false });
    lastingStorage.set(KEPT + sent.body.requestId, null);
    setTimeout(() => stopAwaiting(sent), STREAM_LAG_MS);
    changed();
  } catch (error) {
    if (isCalledOff(error) || !outbox.includes(sent)) return;
    sent.refusal = error.message;
    keep(sent);
  }
}

/** For each session in turn. Only the token's own subject is shown what it wrote. */
export async function keepSending() {
  for (;;) {
    await until(() => session.state !== "locked");
    const { signal } = session.ended;
    takeLeftovers();
    while (!signal.aborted) {
      await until(() => signal.aborted || isSending());
      if (!signal.aborted) await deliver(outbox.find(isDue));
    }
    outbox.length = 0;
  }
}

watchEntries(({ kind, data }) => {
  const sent = kind === "door.input" && outbox.find(({ body }) => body.requestId === data.requestId);
  if (!sent) return;
  sent.control?.abort(); // Its reply may never come, and the next must not wait for it.
  discard(sent);
});
