// Keeps the page in step with the run: one stream while the tab is visible, and none while it is hidden.

import { DoorError, backOff, parseJson, request, streamFields, whenVisible } from "./door.js";
import { changed, isBusy, newestId, run, sight, takeEvent, takeSnapshot } from "./run.js";

// A few screens of conversation. The first paint costs this much, however long the history is.
const PAGE_ENTRIES = 100;
// A tab that has missed more than this starts again from the newest page.
const MAX_CATCH_UP_ENTRIES = 1000;
// The door pings every 15 s. Three missed pings mean a connection that died silently.
const SILENCE_MS = 45_000;
// A stream that ends sooner than this counts as a failure, so that a crash loop makes the page back off.
const STEADY_MS = 5000;
const STATUS_GAP_MS = 100;
// A plain hook may go idle with no event.
const BUSY_POLL_MS = 2000;

let nudge = () => {};
let wasHidden = false;

/** Cut short the wait before the next attempt. */
export const reconnect = () => nudge();

export async function stayLinked() {
  for (let failures = 0, afresh = false; ;) {
    await whenVisible();
    const began = performance.now();
    const outcome = await follow(afresh).catch((error) => error);
    if (outcome instanceof Error && !(outcome instanceof DoorError)) reportError(outcome);
    afresh = outcome === "other run";
    if (performance.now() - began > STEADY_MS) failures = 0;
    if (afresh || outcome === "hidden") {
      wasHidden ||= !afresh;
      setLink("connecting");
      continue;
    }
    const nudged = new Promise((resolve) => (nudge = resolve));
    if (run.link.state === "live") sight({ type: typeof outcome === "string" ? outcome : "lost" });
    // Connecting again would open a run that has just been released, so only a click does that.
    const state = outcome.status === 401 ? "locked" : outcome === "released" ? "released" : "lost";
    setLink(state, outcome.status ? outcome.message : null);
    await (state === "lost" ? Promise.race([nudged, backOff(failures++)]) : nudged);
  }
}

export async function loadEarlier() {
  const before = run.entries[0].id;
  const { entries } = await request(`entries?before=${before}&limit=${PAGE_ENTRIES}`);
  if (run.entries[0]?.id !== before) return;
  run.entries = [...entries, ...run.entries];
  run.pagedIn += entries.length;
  changed();
}

function setLink(state, message) {
  run.link = { state, message };
  changed();
}

/** Read one stream. Returns the reason of its `end` frame, or "hidden", "lost" or "other run". */
async function follow(afresh) {
  const stream = new AbortController();
  const { signal } = stream;
  let silence;
  const heard = () => {
    clearTimeout(silence);
    silence = setTimeout(() => stream.abort("lost"), SILENCE_MS);
  };
  document.addEventListener("visibilitychange", () => document.hidden && stream.abort("hidden"), { signal });
  // The newest entry is asked for again. If it comes back different, another run now has this address.
  const known = afresh ? undefined : run.entries.at(-1);
  const headers = known && { "Last-Event-ID": String(known.id - 1) };
  let frame;
  heard();
  try {
    for await (const [field, value] of streamFields(`events?tail=${PAGE_ENTRIES}`, headers, signal, heard)) {
      if (field === "event") frame = value;
      if (field === "id" && frame === "snapshot" && known && value - known.id > MAX_CATCH_UP_ENTRIES) return "other run";
      if (field !== "data") continue;
      const data = parseJson(value);
      if (frame === "end") return data.reason;
      if (frame === "snapshot") {
        if (data.incomplete) continue;
        if (known && data.entries[0]?.at !== known.at) return "other run";
        takeSnapshot(data, known ? run.entries.concat(data.entries.slice(1)) : data.entries);
        run.observations.forEach((seen) => (seen.afterId = Math.min(seen.afterId, newestId())));
        setLink("live");
        refreshStatus();
      } else if (frame === "events") {
        data.forEach(takeEvent);
        if (data.some((event) => event.type === "entry_appended" || event.type.startsWith("run_"))) refreshStatus();
      }
    }
    return "lost";
  } catch (error) {
    if (signal.aborted) return signal.reason;
    if (known && error.status === 400) return "other run";
    throw error;
  } finally {
    clearTimeout(silence);
    stream.abort();
  }
}

let statusWanted = false;
let statusInFlight = false;
let statusTimer;

/** Read /status, one request at a time, and once more if anything happened meanwhile. */
export async function refreshStatus() {
  statusWanted = true;
  if (statusInFlight || document.hidden || run.link.state !== "live") return;
  clearTimeout(statusTimer);
  [statusWanted, statusInFlight] = [false, true];
  const status = await request("status").catch(() => null);
  if (status) {
    const previous = run.status?.run === status.run ? run.status.generation : null;
    if (status.generation !== previous) sight({ type: "generation", number: status.generation, previous, wasHidden });
    [run.status, wasHidden] = [status, false];
    changed();
  }
  setTimeout(() => {
    statusInFlight = false;
    if (statusWanted) refreshStatus();
    else if (!status || isBusy()) statusTimer = setTimeout(refreshStatus, BUSY_POLL_MS);
  }, STATUS_GAP_MS);
}
