// Reads /status: one request at a time, and once more if anything happened meanwhile.

import { changed } from "../common/changes.js";
import { read } from "../common/retries.js";
import { isHookBusy, run, sight } from "./state.js";

const STATUS_GAP_MS = 100;
// A plain hook may go idle with no event.
const BUSY_POLL_MS = 2000;

let statusWanted = false;
let statusInFlight = false;
let statusTimer;

export async function refreshStatus() {
  statusWanted = true;
  if (statusInFlight || run.link.state !== "live") return;
  clearTimeout(statusTimer);
  [statusWanted, statusInFlight] = [false, true];
  const { turnMoves } = run;
  // With the stream gone, asking on could open a run that has been released.
  const unlinked = new AbortController();
  const onRetry = (error) => {
    if (run.link.state !== "live") unlinked.abort();
    // A host streams a run from its store even if the run cannot open.
    run.breakdown = error.code === "UNAVAILABLE" ? error.message : null;
    changed();
  };
  let store;
  const onHeaders = (headers) => (store = headers.get("Pidd-Store"));
  const status = await read("status", { signal: unlinked.signal, onRetry, onHeaders }).catch(() => null);
  if (status) takeStatus({ ...status, store }, turnMoves === run.turnMoves);
  setTimeout(() => {
    statusInFlight = false;
    if (statusWanted) refreshStatus();
    else if (isHookBusy()) statusTimer = setTimeout(refreshStatus, BUSY_POLL_MS);
  }, STATUS_GAP_MS);
}

/** The stream's word on the turn stands if it is the newer. */
function takeStatus(status, isNewest) {
  const previous = run.status?.run === status.run ? run.status.generation : null;
  const { wasHidden } = run;
  if (status.generation !== previous) sight({ type: "generation", number: status.generation, previous, wasHidden });
  Object.assign(run, { status, breakdown: null, wasHidden: false, turn: isNewest ? (status.turn ?? null) : run.turn });
  changed();
}
