// Keeps the page in step with the run: one stream while it is looked at or has something to send, and none otherwise.

import { changed, until } from "../common/changes.js";
import { pending, report } from "../common/commands.js";
import { RequestError, parseJson, streamFields } from "../common/requests.js";
import { backOff, hurry, pause } from "../common/retries.js";
import { admit, lock, session, whenUnlocked } from "../common/session.js";
import { isHosted } from "../common/storage.js";
import { forgetRun, run, sight, takeEvent, takeSnapshot } from "./state.js";
import { refreshStatus } from "./status.js";

// A few screens of conversation. The first paint costs this much, however long the history is.
export const PAGE_ENTRIES = 100;
// A tab that has missed more than this starts again from the newest page.
const MAX_CATCH_UP_ENTRIES = 1000;
// A stream that ends sooner than this counts as a failure, so that a crash loop makes the page back off.
const STEADY_MS = 5000;

/** What the rest of the page tells the connection. */
export const needs = { sending: () => false, isReading: () => false };

let stream = new AbortController();

const isWanted = () => !document.hidden || pending.size > 0 || needs.sending();

function setLink(state, message) {
  run.link = { state, message };
  changed();
}

/** A request has failed, so the stream may be dead too, or come from a run that has left this address. */
export function doubtLink() {
  if (run.link.state !== "live") return;
  stream.abort("again");
  setLink("connecting");
}

export async function stayLinked() {
  for (let failures = 0, afresh = false; ;) {
    await whenUnlocked();
    await until(isWanted);
    const ended = session.ended.signal;
    ended.addEventListener("abort", forgetRun); // What one token was shown is not for the next.
    const began = performance.now();
    const outcome = await follow(afresh).catch((error) => error);
    afresh = outcome === "afresh";
    if (performance.now() - began > STEADY_MS) failures = 0;
    if (outcome.status === 403) lock(outcome.message);
    if (ended.aborted || ["afresh", "again", "hidden", "expired"].includes(outcome)) {
      if (outcome === "hidden") run.wasHidden = true;
      setLink("connecting");
    } else {
      await waitAfter(outcome, failures++);
    }
  }
}

function waitAfter(outcome, failures) {
  if (outcome instanceof Error && !(outcome instanceof RequestError)) reportError(outcome);
  if (run.link.state === "live") sight({ type: typeof outcome === "string" ? outcome : "lost" });
  if (isHosted && outcome.code === "NOT_FOUND") {
    admit();
    run.loaded = true;
    setLink("absent"); // The first message creates it.
  } else if (outcome.code === "GONE") {
    admit();
    forgetRun();
    setLink("deleted");
  } else if (outcome === "released" && !isHosted) {
    // Connecting again would open a run that has just been released, so only a click does that.
    setLink("released");
    return pause();
  } else {
    setLink("lost", outcome.code && outcome.message);
  }
  return backOff(failures);
}

/** Read one stream. Returns the reason of its `end` frame, or "hidden", "lost", "again" or "afresh". */
async function follow(afresh) {
  const own = (stream = new AbortController());
  const { signal } = own;
  until(() => !isWanted(), signal).then(
    () => own.abort("hidden"),
    () => {},
  );
  // The newest entry is asked for again. If it comes back different, another run now has this address.
  const known = afresh ? undefined : run.entries.at(-1);
  const headers = known && { "Last-Event-ID": String(known.id - 1) };
  let frame;
  try {
    for await (const [field, value] of streamFields(`events?tail=${PAGE_ENTRIES}`, { headers, signal })) {
      if (field === "event") frame = value;
      if (field === "id" && frame === "snapshot" && known && value - known.id > MAX_CATCH_UP_ENTRIES) {
        if (needs.isReading()) run.past ??= run.entries;
        return "afresh";
      }
      if (field !== "data") continue;
      const data = parseJson(value);
      if (frame === "end") return data.reason;
      if (frame === "events") {
        data.forEach(takeEvent);
        // Not for a park's own events, since asking would wake the run again.
        if (data.some(({ entry, type }) => entry?.data || (!run.turn && type.startsWith("run_")))) refreshStatus();
      } else if (frame === "snapshot" && !data.incomplete) {
        if (known && data.entries[0]?.at !== known.at) return startOver();
        takeSnapshot(data, Boolean(known));
        linked();
      }
    }
    return "lost";
  } catch (error) {
    if (signal.aborted) return signal.reason;
    if (known && error.status === 400) return startOver();
    if (error.name === "AbortError") return "again";
    throw error;
  } finally {
    own.abort();
  }
}

function startOver() {
  forgetRun();
  return "afresh";
}

function linked() {
  admit();
  if (run.link.state === "lost") {
    report(null);
    hurry();
  }
  setLink("live");
  refreshStatus();
}
