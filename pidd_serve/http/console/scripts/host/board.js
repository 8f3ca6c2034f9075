// What the host's page knows, and how it is kept fresh. All of it comes from the host's index, so no run is woken.

import { changed, until } from "../common/changes.js";
import { report } from "../common/commands.js";
import { isCalledOff } from "../common/requests.js";
import { hurry, pause, read } from "../common/retries.js";
import { admit, isForEveryRun, lock, session, whenUnlocked } from "../common/session.js";

const POLL_MS = 1500;
const PAGE_RUNS = 50;
export const PAGE_ITEMS = 20;

const nothingSeen = () => ({ counts: null, runs: [], next: null, asks: [], held: [], more: false, missing: [] });
const fromAddress = new URLSearchParams(location.search);

export const board = { ...nothingSeen(), outage: null };
/** What is asked for. `cursors` has the `after` of each page up to the one that is shown. */
export const wanted = {
  q: fromAddress.get("q") ?? "",
  state: fromAddress.get("state") ?? "",
  cursors: [""],
  items: PAGE_ITEMS,
};

let asking = new AbortController();

export const runPath = (name) => `runs/${encodeURIComponent(name).replaceAll("%40", "@")}/`;

/** Ask again at once. The filter is kept in the address, so that Back returns to it. */
export function want(change = {}) {
  Object.assign(wanted, change);
  const query = new URLSearchParams(Object.entries({ q: wanted.q, state: wanted.state }).filter(([, value]) => value));
  history.replaceState(null, "", `${location.pathname}${query.size ? "?" : ""}${query}`);
  asking.abort();
  hurry();
  changed();
}

export async function keepFresh() {
  for (;;) {
    await whenUnlocked();
    await until(() => !document.hidden);
    const { ended } = session;
    const { signal } = (asking = new AbortController());
    // A token for one run is of no use here, but is on that run's page.
    if (!isForEveryRun()) return location.replace(`${runPath(session.claims.run)}#token=${session.token}`);
    await look(signal).catch(refused);
    if (ended.signal.aborted) Object.assign(board, nothingSeen());
    changed();
    if (!signal.aborted && !ended.signal.aborted) await pause(POLL_MS);
  }
}

function noteOutage(error) {
  board.outage = error.code ? error.message : "The host cannot be reached. What is shown may be out of date.";
  changed();
}

function refused(error) {
  if (error.status === 403) lock(error.message);
  else if (!isCalledOff(error)) noteOutage(error);
}

async function look(signal) {
  const get = (route, query) => read(`${route}?${new URLSearchParams(query)}`, { signal, onRetry: noteOutage });
  const { q, state, cursors, items } = wanted;
  // This one goes first, so that a wrong token is tried once.
  const counts = await get("counts");
  admit();
  const none = { asks: [], held: [] };
  const [runs, asks, held] = await Promise.all([
    get("runs", { q, state, after: cursors.at(-1), limit: PAGE_RUNS }),
    counts.asks ? get("asks", { limit: items }) : none,
    counts.held ? get("held", { limit: items }) : none,
  ]);
  if (board.outage) report(null);
  const inbox = { asks: asks.asks, held: held.held, more: Boolean(asks.next || held.next) };
  Object.assign(board, { counts, runs: runs.runs, next: runs.next, missing: runs.missing ?? [], outage: null }, inbox);
}
