// What the page knows of the run, and how snapshots and events change it.

import { pretty } from "./wording.js";

// A tab may be open for weeks. Past this many entries it forgets the older half, which can be paged in again.
const MAX_KEPT_ENTRIES = 2000;
const MAX_SIGHTINGS = 200;
// About a screenful. The whole output comes with the result.
const MAX_LIVE_OUTPUT_CHARS = 4000;

export const run = {
  entries: [], // An unbroken stretch of the journal, up to its newest entry.
  pagedIn: 0, // How many of them a person asked for.
  loaded: false,
  status: null, // The latest reply of /status.
  inbox: new Map(), // The queued inputs: requestId to whenBusy.
  asks: new Map(), // The open ones, by id.
  partial: null, // The blocks of the answer that is being streamed.
  tools: new Map(), // What the stream has said of calls that have no result yet, by toolCallId.
  observations: [], // What the page saw and the journal does not hold: generations, parks and lost connections.
  link: { state: "connecting" },
  outbox: [], // Messages from this tab that the stream has not shown yet.
  problem: null,
  revision: 0, // Rises with every change but a delta.
};

const watchers = [];
let frameAsked = false;

export function watch(draw) {
  watchers.push(draw);
}

/** Draw at the next frame, however many changes come before it. */
export function changed({ deltasOnly = false } = {}) {
  if (!deltasOnly) run.revision++;
  if (frameAsked) return;
  frameAsked = true;
  requestAnimationFrame(() => {
    frameAsked = false;
    for (const draw of watchers) draw();
  });
}

export function report(error) {
  run.problem = error?.message;
  changed();
}

export const newestId = () => run.entries.at(-1)?.id ?? 0;
export const hasEarlier = () => run.entries[0]?.id > 1;
export const isBusy = () => run.status?.busy.kind === "busy";

export function sight(what) {
  run.observations = [...run.observations.slice(1 - MAX_SIGHTINGS), { ...what, at: Date.now(), afterId: newestId() }];
  changed();
}

export function forgetOldEntries() {
  if (run.entries.length <= MAX_KEPT_ENTRIES + run.pagedIn) return;
  run.pagedIn = 0;
  run.entries = run.entries.slice(-MAX_KEPT_ENTRIES / 2);
  run.revision++;
}

/** `entries` take the place of those that the page had. The partial answer does too, so no text is shown twice. */
export function takeSnapshot(snapshot, entries) {
  run.entries = entries;
  run.inbox = new Map(snapshot.inbox.map((input) => [input.requestId, input.whenBusy]));
  run.asks = new Map(snapshot.asks.map((ask) => [ask.id, ask]));
  run.partial = snapshot.generation?.message.content ?? null;
  run.tools.clear();
  run.loaded = true;
  run.outbox = run.outbox.filter((sent) => !sent.taken);
  entries.forEach(leaveOutbox);
  changed();
}

export function takeEvent(event) {
  if (event.entry) {
    takeEntry(event.entry);
  } else if (event.type === "message_update") {
    event.changes.forEach(takeDelta);
  } else if (event.type === "run_end") {
    run.partial = null;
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

function takeEntry(entry) {
  const { kind, data } = entry;
  run.entries.push(entry);
  leaveOutbox(entry);
  if (kind === "pi.assistant") {
    run.partial = null;
  } else if (kind === "pi.tool-result") {
    run.tools.delete(entry.model[0].toolCallId);
  } else if (kind === "door.ask") {
    if (data.phase === "requested") run.asks.set(data.id, data);
    else run.asks.delete(data.id);
  } else if (kind === "door.turn") {
    // A new turn's input is two entries before this one. A resumed turn has no input there, and joins the queue's end.
    const input = run.entries.at(-3)?.data;
    const whenBusy = (input?.requestId === data.requestId && input.whenBusy) || "followUp";
    if (data.state === "queued") run.inbox.set(data.requestId, whenBusy);
    else run.inbox.delete(data.requestId);
  }
}

function leaveOutbox({ kind, data }) {
  if (kind === "door.input") run.outbox = run.outbox.filter((sent) => sent.requestId !== data.requestId);
}
