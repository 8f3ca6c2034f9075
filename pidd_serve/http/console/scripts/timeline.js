// The timeline: what the journal says of turns, effects and asks, and what this page saw of instances. Newest first.

import { byId, fold, h, reconcile } from "./dom.js";
import { preferences } from "./storage.js";
import { changed, run } from "./run.js";
import { keyOf } from "./transcript.js";
import { fields } from "./values.js";
import { attemptName, duration, excerpt, inWords, textOf, verdict, when } from "./wording.js";

const EFFECT_ENDINGS = {
  done: ["quiet", "Effect done"],
  raised: ["bad", "Effect raised"],
  interrupted: ["warn", "Effect cut"],
};
const STREAM_ENDINGS = new Map([
  ["parking", ["instance", "Parked", "The instance stopped, and its work is kept."]],
  ["released", ["instance", "Released", "The app let the run go."]],
  ["fenced", ["bad", "Fenced", "The instance lost its store or its claim."]],
  ["lagging", ["warn", "Fell behind", "This page read too slowly, and was cut off."]],
  ["lost", ["warn", "Connection lost"]],
]);

const panel = byId("timeline");
const panelButton = byId("show-timeline");
const roomForBoth = matchMedia("(min-width: 60rem)");
let drawnRevision = -1;

export function drawTimeline() {
  if (panel.hidden || drawnRevision === run.revision) return;
  drawnRevision = run.revision;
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
  return h(`li.${tone}`, head, detail && h("p", detail), more);
}

/** `[tone, title, detail?, data?]`, or nothing for an entry that is no moment of its own. */
function tellEntry({ kind, at, data, model }, seen) {
  if (kind === "door.turn") return tellTurn(at, data, seen);
  if (kind === "door.input") seen.inputs.set(data.requestId, data.content);
  if (kind === "door.status" && data.status !== "ACCEPTED") return ["bad", `Input ${data.status}`, data.message];
  if (kind === "door.effect" && data.phase in EFFECT_ENDINGS)
    return [...EFFECT_ENDINGS[data.phase], excerpt(data.name)];
  if (kind === "door.ask") {
    if (data.phase !== "requested") return ["quiet", verdict(seen.asks.get(data.id), data)];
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
  if (state === "queued") return before ? ["active", "Resumed", said] : null;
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
  if (state === "aborted") return before?.state === "queued" ? ["quiet", "Withdrawn", said] : ["quiet", "Stopped"];
  return [...(state === "held" ? ["warn", "Held"] : ["bad", "Failed"]), reason && sentence(inWords(reason)), turn];
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function tellObservation({ type, number, previous, wasHidden }) {
  if (type !== "generation") return STREAM_ENDINGS.get(type);
  let detail = "Serving when this page connected.";
  if (previous)
    detail = wasHidden ? "The run parked or restarted while this tab was hidden." : "A new instance had taken over.";
  return ["instance", `Generation ${number}`, detail];
}

function showPanel(shown) {
  panel.hidden = !shown;
  panelButton.setAttribute("aria-expanded", shown);
  // On a narrow screen it takes the conversation's place.
  document.querySelector("main").inert = shown && !roomForBoth.matches;
  changed();
}

const showPanelByDefault = () => showPanel(roomForBoth.matches && preferences.get("timeline") !== false);

panelButton.onclick = () => {
  if (roomForBoth.matches) preferences.set("timeline", panel.hidden);
  showPanel(panel.hidden);
};
document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || panel.hidden || roomForBoth.matches) return;
  showPanel(false);
  panelButton.focus();
});
roomForBoth.onchange = showPanelByDefault;
showPanelByDefault();
