// The timeline: what the journal says of turns, effects and asks, and what this page saw of instances. Newest first.

import { changes } from "../common/changes.js";
import { byId, fold, h, reconcile } from "../common/dom.js";
import { fields, unmasked } from "../common/values.js";
import { attemptName, duration, excerpt, inWords, textOf, verdict, when } from "../common/wording.js";
import { REFUSALS } from "./notices.js";
import { isShown } from "./panels.js";
import { keyOf, run } from "./state.js";

const EFFECT_ENDINGS = {
  done: ["quiet", "Effect done"],
  raised: ["bad", "Effect raised"],
  interrupted: ["warn", "Effect cut"],
};
const STREAM_ENDINGS = new Map([
  ["parking", ["instance", "Instance stopped", "The run's work is kept for the next one."]],
  ["released", ["instance", "Released", "The app let the run go."]],
  ["fenced", ["bad", "Instance gave up", "It could no longer write to the run."]],
  ["lagging", ["warn", "Fell behind", "This page read too slowly, and was cut off."]],
  ["lost", ["warn", "Connection lost"]],
]);

// The entries that are about the run, and not about one turn.
const RUN_MOMENTS = new Map([
  ["door.signal", ({ name, by }) => ["active", "Signal", [name, by && `from ${by}`].filter(Boolean).join(" ")]],
  [
    "door.schedule",
    ({ id, phase }) => ["quiet", `${phase === "set" || phase === "deleted" ? "Schedule" : "Tick"} ${phase}`, id],
  ],
  ["door.wake", ({ message }) => ["bad", "The app's wake failed", message]],
  ["door.outbox", ({ message }) => ["bad", "A delivery was given up", message]],
  ["door.restored", () => ["instance", "Restored from a copy", ""]],
  ["door.redacted", () => ["instance", "Text was redacted", ""]],
]);

let drawnRevision = -1;

export function drawTimeline() {
  if ((run.loaded && !isShown("timeline")) || drawnRevision === changes.revision) return;
  drawnRevision = changes.revision;
  const seen = { inputs: new Map(), starts: new Map(), states: new Map(), asks: new Map() };
  const moments = [
    ...run.entries.map((entry) => [entry.id, keyOf(entry), entry.at, tellEntry(entry, seen)]),
    ...run.observations.map((seen) => [seen.afterId, seen, seen.at, tellObservation(seen)]),
  ];
  const told = moments.filter((moment) => moment[3]).sort((one, other) => one[0] - other[0]);
  const items = told
    .reverse()
    .map(([, key, at, words]) => ({ key, stamp: words[1] + words[2], build: () => momentRow(at, ...words) }));
  reconcile(byId("moments"), items);
}

function momentRow(at, tone, title, detail, data) {
  const head = h("div.heading", h("b", title), h("time", { dateTime: new Date(at).toISOString() }, when(at)));
  const more = data !== undefined && fold("details", [h("span", "Details")], () => fields(data));
  return h(`li.${tone}`, head, detail && h("p", unmasked(detail)), more);
}

/** `[tone, title, detail?, data?]`, or nothing for an entry that is no moment of its own. */
function tellEntry({ kind, at, data, model }, seen) {
  if (kind === "door.turn") return tellTurn(at, data, seen);
  if (kind === "door.input") seen.inputs.set(data.requestId, data.content);
  if (kind === "door.status" && REFUSALS.has(data.status)) return ["bad", REFUSALS.get(data.status), data.message];
  if (RUN_MOMENTS.has(kind)) return [...RUN_MOMENTS.get(kind)(data), data];
  if (kind === "door.effect" && data.phase in EFFECT_ENDINGS)
    return [...EFFECT_ENDINGS[data.phase], excerpt(data.name)];
  if (kind === "door.ask") {
    if (data.phase !== "requested") return ["quiet", verdict(seen.asks.get(data.id), data), data.by && `By ${data.by}`];
    seen.asks.set(data.id, data);
    return ["warn", "Asked", excerpt(data.question)];
  }
  return model || kind.startsWith("door.") ? null : ["quiet", excerpt(kind), "", data];
}

function tellTurn(at, turn, { inputs, starts, states }) {
  const { requestId, state, reason, wakeAt } = turn;
  const before = states.get(requestId);
  states.set(requestId, turn);
  const said = inputs.has(requestId) ? excerpt(textOf(inputs.get(requestId))) : requestId;
  if (state === "queued") return isHalt(before) ? ["active", "Resumed", said] : null;
  if (state === "running") {
    if (starts.has(requestId)) return before.lane ? ["active", `${attemptName(before)} began`] : null;
    starts.set(requestId, before?.state === "queued" ? at : null);
    return ["active", before?.state === "queued" ? "Turn started" : "Turn went on", said];
  }
  if (turn.lane)
    return ["warn", "Interrupted", `${sentence(inWords(reason))} ${attemptName(turn)} at ${when(wakeAt)}.`, turn];
  if (state === "waiting") return wakeAt > at ? ["quiet", "Sleeping", `Until ${when(wakeAt)}.`] : null;
  if (state === "done")
    return ["good", starts.get(requestId) ? `Done in ${duration(at - starts.get(requestId))}` : "Done"];
  if (state === "aborted" && isHalt(before)) return ["quiet", "Dismissed", said];
  if (state === "aborted") return before?.state === "queued" ? ["quiet", "Withdrawn", said] : ["quiet", "Stopped"];
  return [...(state === "held" ? ["warn", "Held"] : ["bad", "Failed"]), reason && sentence(inWords(reason)), turn];
}

const isHalt = (turn) => turn?.state === "held" || turn?.state === "failed";
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

function tellObservation({ type, number, previous, wasHidden }) {
  if (type !== "generation") return STREAM_ENDINGS.get(type);
  let detail = "Serving when this page connected.";
  if (previous)
    detail = wasHidden ? "The run parked or restarted while this tab was hidden." : "A new instance has taken over.";
  return ["instance", `Generation ${number}`, detail];
}
