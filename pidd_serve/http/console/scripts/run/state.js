// What the page knows of the run, and how snapshots and events change it.

import { changed, changes } from "../common/changes.js";
import { pretty } from "../common/wording.js";

// A tab may be open for weeks. Past this many entries it forgets the older half, which can be paged in again.
const MAX_KEPT_ENTRIES = 2000;
const MAX_SIGHTINGS = 200;
// About a screenful. The whole output comes with the result.
const MAX_LIVE_OUTPUT_CHARS = 4000;

const nothingKnown = () => ({
  entries: [], // An unbroken stretch of the journal, up to its newest entry.
  past: null, // An older stretch that is being read in place of those, as after a jump to a search's hit.
  pagedIn: 0, // How many entries a person has asked for.
  firstId: 1, // There is nothing to see before this entry.
  pruned: false,
  loaded: false,
  status: null, // The latest reply of /status, with the tag of its `store`.
  breakdown: null, // Why the run cannot open.
  turn: null, // The one that runs or waits.
  turnMoves: 0, // How many `door.turn` entries have been taken.
  inbox: new Map(), // The queued inputs, as `{whenBusy, at?}` by requestId.
  recalled: new Map(), // The inputs that were looked up since their entries are not loaded, by requestId.
  asks: new Map(), // The open ones, by id.
  partial: null, // The blocks of the answer that is being streamed.
  tools: new Map(), // What the stream has said of calls that have no result yet, by toolCallId.
  wasHidden: false, // The tab has been hidden since the last status.
  observations: [], // What the page saw and the journal does not hold: generations, stops and lost connections.
});

export const run = { ...nothingKnown(), link: { state: "connecting" } };

/** The data of the `door.turn` entries that took a turn out of the queue, whose own entry there may not be loaded. */
export const dequeued = new WeakSet();

const entryWatchers = [];

/** `see(entry, isNews)` gets each entry that a stream brings. Those of a first snapshot are no news. */
export function watchEntries(see) {
  entryWatchers.push(see);
}

export function forgetRun() {
  Object.assign(run, nothingKnown());
  changed();
}

/** An entry's id alone would also fit that of another run, which may come to have this address. */
export const keyOf = (entry) => `${entry.id}@${entry.at}`;
export const newestId = () => run.entries.at(-1)?.id ?? 0;
export const shownEntries = () => run.past ?? run.entries;
export const hasEarlier = () => shownEntries()[0]?.id > run.firstId;
/** A plain hook may be busy with no turn that the journal knows of. */
export const isHookBusy = () => run.status?.busy.kind === "busy" && !run.status.turn;
export const isBusy = () => Boolean(run.turn) || isHookBusy();
export const newestAbout = (kind, requestId) =>
  run.entries.findLast((entry) => entry.kind === kind && entry.data.requestId === requestId);

export function sight(what) {
  run.observations = [...run.observations.slice(1 - MAX_SIGHTINGS), { ...what, at: Date.now(), afterId: newestId() }];
  changed();
}

export function forgetOldEntries() {
  if (run.entries.length <= MAX_KEPT_ENTRIES + run.pagedIn) return;
  run.pagedIn = 0;
  run.entries = run.entries.slice(-MAX_KEPT_ENTRIES / 2);
  changes.revision++;
}

/** If it `continues`, its first entry is the newest that the page has. Its partial answer takes the place of ours. */
export function takeSnapshot(snapshot, continues) {
  if (!continues) {
    const atStart = snapshot.before === 1 || (snapshot.pruned && !snapshot.entries.length);
    Object.assign(run, { entries: [], turn: null, firstId: (atStart && snapshot.entries[0]?.id) || 1 });
  }
  for (const entry of snapshot.entries.slice(continues ? 1 : 0)) takeEntry(entry, continues);
  if (!snapshot.run) run.turn = null;
  run.pruned ||= Boolean(snapshot.pruned);
  run.inbox = new Map(snapshot.inbox.map((input) => [input.requestId, input]));
  run.asks = new Map(snapshot.asks.map((ask) => [ask.id, ask]));
  run.partial = snapshot.generation?.message.content ?? null;
  run.tools.clear();
  run.loaded = true;
  changed();
}

export function takeEvent(event) {
  if (event.entry) {
    takeEntry(event.entry, true);
  } else if (event.type === "message_update") {
    event.changes.forEach(takeDelta);
  } else if (event.type === "run_end" && event.state !== "running") {
    run.partial = null; // A turn that is still running has only parked, and its answer will go on.
    run.tools.clear();
  } else if (event.type.startsWith("tool_execution_")) {
    const known = run.tools.get(event.toolCallId);
    const output = outputAfter(event, known?.output ?? "").slice(-MAX_LIVE_OUTPUT_CHARS);
    run.tools.set(event.toolCallId, { ...known, ...event, output });
  }
  changed({ deltasOnly: event.type === "message_update" });
}

/** A tool event's fields are its harness's own: a piece of output, all of it so far, or a progress message. */
function outputAfter({ delta, partialResult, result, message }, before) {
  if (typeof delta === "string") return before + delta;
  const whole = result ?? partialResult ?? message ?? before;
  const content = whole.content ?? whole;
  return Array.isArray(content) ? content.map((block) => pretty(block?.text ?? block)).join("\n") : pretty(content);
}

function takeDelta({ type, contentIndex, delta }) {
  const field = type.replace("_delta", "");
  run.partial ??= [];
  if (run.partial[contentIndex]?.type !== field) run.partial[contentIndex] = { type: field, [field]: "" };
  run.partial[contentIndex][field] += delta;
}

function takeEntry(entry, isNews) {
  const { kind, data } = entry;
  run.entries.push(entry);
  if (kind === "pi.assistant") {
    run.partial = null;
  } else if (kind === "pi.tool-result") {
    run.tools.delete(entry.model[0].toolCallId);
  } else if (kind === "door.ask") {
    if (data.phase === "requested") run.asks.set(data.id, data);
    else run.asks.delete(data.id);
  } else if (kind === "door.turn") {
    takeTurn(data);
  }
  for (const see of entryWatchers) see(entry, isNews);
}

function takeTurn(turn) {
  const { requestId, state, wakeAt } = turn;
  run.turnMoves++;
  // A turn that starts while another is open is a steer, which joins it.
  if (!run.turn || run.turn.requestId === requestId) run.turn = ["running", "waiting"].includes(state) ? turn : null;
  if (run.inbox.delete(requestId)) dequeued.add(turn);
  if (state !== "queued") return;
  // A new turn's input is two entries before this one. A resumed turn has no input there, and joins the queue's end.
  const input = run.entries.at(-3)?.data;
  const whenBusy = (input?.requestId === requestId && input.whenBusy) || "followUp";
  run.inbox.set(requestId, { whenBusy, at: wakeAt });
}
