// Reads the journal as a conversation: which items it has, and in what order.

import { resume } from "./actions.js";
import { resolvedAsk } from "./asks.js";
import { h, icon } from "./dom.js";
import { abandonedAnswer, assistantMessage, hasProse, toolItem, userMessage } from "./messages.js";
import { isBusy, run } from "./run.js";
import { clipped } from "./values.js";
import { attemptName, blocksOf, textOf, withReason } from "./wording.js";

const REFUSALS = new Map([
  ["REJECTED_BUSY", "Not taken: the agent was busy"],
  ["FAILED", "The agent failed to take this"],
  ["UNKNOWN", "It is not known whether the agent took this"],
]);

/** An entry's id alone would also fit that of another run, which may come to have this address. */
export const keyOf = (entry) => `${entry.id}@${entry.at}`;

/** The items that the entries make, and those for calls that only the stream has told of. */
export function readTranscript() {
  const reading = new Reading();
  for (const entry of run.entries) READERS.get(entry.kind)?.call(reading, entry, entry.model?.[0] ?? entry.data);
  return reading.finish();
}

class Reading {
  items = new Set(); // Items, and calls that become items once their results are known.
  requests = new Map(); // By requestId: what has been read of each so far.
  unsaid = new Set(); // The items of inputs that no `pi.user` has repeated.
  calls = new Map(); // Those with no result so far, by id.
  asks = new Map();
  current = undefined; // The request whose turn is open. One that starts meanwhile is a steer that joins it.
  started = null; // The request that the next `pi.user` belongs to.
  lastAnswer = null;

  add(entry, build, more) {
    const item = { key: keyOf(entry), build, ...more };
    this.items.add(item);
    return item;
  }

  about(requestId) {
    if (!this.requests.has(requestId)) this.requests.set(requestId, {});
    return this.requests.get(requestId);
  }

  // Turns repeats an input as a message when its turn starts. A plain hook may never, so its input stands in.
  input(entry, { requestId, content }) {
    const item = this.add(entry, () => userMessage(content), { text: textOf(content) });
    this.unsaid.add(item);
    Object.assign(this.about(requestId), { item, plain: true });
  }

  status(entry, { requestId, status, message }) {
    const about = this.about(requestId);
    this.items.delete(about.refusal);
    if (REFUSALS.has(status))
      about.refusal = this.add(entry, () => notice("bad", "alert", REFUSALS.get(status), message));
  }

  turn(entry, turn) {
    const about = this.about(turn.requestId);
    const { state, lane, reason, message } = turn;
    if (about.halt) {
      about.halt.stamp = "resumed";
      about.halt = null;
      abandon(about.cut);
      for (const call of this.calls.values()) if (call.endedWith === about) call.endedWith = null;
    }
    if (state === "queued") {
      this.items.delete(about.item);
      this.unsaid.delete(about.item);
      Object.assign(about, { plain: false, waitsInQueue: true });
      return;
    }
    const leftQueue = about.waitsInQueue;
    about.waitsInQueue = false;
    if (state === "running") {
      this.started = about;
      if (leftQueue) about.joined = this.current !== undefined;
      this.current ??= about;
      return;
    }
    if (state === "waiting" && !lane) return;
    about.cut = this.lastAnswer?.cut && this.lastAnswer.at === entry.at ? this.lastAnswer : null;
    if (lane) {
      abandon(about.cut);
      this.add(entry, () =>
        notice("warn", "retry", `${withReason("Interrupted", reason)}. ${attemptName(turn)}.`, message),
      );
      return;
    }
    // A steer ends with the turn that it joined, and a withdrawn input was never in the conversation.
    if (leftQueue || about.joined) return;
    this.current = undefined;
    this.calls.forEach((call) => (call.endedWith ??= about));
    if (state === "aborted") this.add(entry, () => notice("quiet", "stop", "Stopped"));
    else if (state !== "done") {
      const halt = this.add(entry, () => haltNotice(turn, halt.stamp === "resumable"));
      halt.stamp = about.plain ? "final" : "resumable";
      about.halt = halt;
    }
  }

  user(entry, { content }) {
    const text = textOf(content);
    const standIn = [...this.unsaid].find((item) => item.text === text);
    this.items.delete(standIn);
    this.unsaid.delete(standIn);
    const steered = this.started?.joined;
    this.started = null;
    this.add(entry, () => userMessage(content, steered && [icon("steer"), "Steered the turn"]), { stamp: steered });
  }

  assistant(entry, message) {
    if (hasProse(message)) {
      const build = () => (item.stamp ? abandonedAnswer(message) : assistantMessage(message));
      const item = this.add(entry, build, { at: entry.at, cut: ["aborted", "error"].includes(message.stopReason) });
      this.lastAnswer = item;
    }
    blocksOf(message.content).forEach(({ type, id, name, arguments: args }, index) => {
      if (type === "toolCall")
        this.calls.set(id, this.add(entry, null, { key: `${keyOf(entry)}/${index}`, id, name, args }));
    });
  }

  result(entry, result) {
    const call = this.calls.get(result.toolCallId) ?? this.add(entry, null, { name: result.toolName ?? "tool" });
    call.result = result;
    this.calls.delete(result.toolCallId);
  }

  ask(entry, data) {
    const ask = this.asks.get(data.id);
    if (data.phase === "requested") this.asks.set(data.id, data);
    else if (ask) this.add(entry, () => resolvedAsk(ask, data));
  }

  finish() {
    const items = [...this.items].map((item) => (item.build ? item : callItem(item)));
    const unannounced = [...run.tools.values()].filter((live) => !isAwaited(this.calls.get(live.toolCallId)));
    const liveCalls = unannounced.map(({ toolCallId: id, toolName: name = "tool", args }) =>
      callItem({ key: `call ${id}`, id, name, args }),
    );
    return { items, liveCalls };
  }
}

const READERS = new Map([
  ["door.input", Reading.prototype.input],
  ["door.status", Reading.prototype.status],
  ["door.turn", Reading.prototype.turn],
  ["door.ask", Reading.prototype.ask],
  ["pi.user", Reading.prototype.user],
  ["pi.assistant", Reading.prototype.assistant],
  ["pi.tool-result", Reading.prototype.result],
]);

const isAwaited = (call) => call && !call.endedWith;

function abandon(answer) {
  if (answer) answer.stamp = "abandoned";
}

function callItem(call) {
  const live = call.result || call.endedWith ? undefined : run.tools.get(call.id);
  const ending = call.result ?? (live?.type === "tool_execution_end" ? live : null);
  let state = run.asks.size ? "waiting" : "running";
  if (ending) state = ending.isError ? "failed" : "done";
  else if (call.endedWith || (run.status && !isBusy() && !live)) state = "no result";
  return toolItem({ ...call, live }, state);
}

function notice(tone, iconName, title, message, button) {
  return h(`div.notice.${tone}`, icon(iconName), h("div", h("b", title), message && clipped("p", message)), button);
}

function haltNotice({ requestId, state, reason, message }, resumable) {
  const button = resumable && h("button", icon("retry"), "Resume");
  if (button) {
    button.onclick = async () => {
      button.disabled = true;
      button.disabled = await resume(requestId);
    };
  }
  const [tone, iconName, title] = state === "held" ? ["warn", "pause", "Held"] : ["bad", "alert", "Failed"];
  return notice(`${tone}.boxed`, iconName, withReason(title, reason), message, button);
}
