// Reads the journal as a conversation: which items it has, and in what order.

import { resolvedAsk } from "../common/asks.js";
import { icon } from "../common/dom.js";
import { haltCard, notice } from "../common/halts.js";
import { attemptName, blocksOf, excerpt, textOf, withReason } from "../common/wording.js";
import { abandonedAnswer, assistantMessage, hasProse, isVerbatim } from "./answers.js";
import { aim } from "./door.js";
import { inputOf } from "./inputs.js";
import { internalMessage, userMessage } from "./messages.js";
import { REFUSALS, callNotice, restoredNotice, settledHalt } from "./notices.js";
import { dequeued, isBusy, keyOf, newestAbout, run, shownEntries } from "./state.js";
import { toolItem } from "./tools.js";

/** The items that the entries make, and those for calls that only the stream has told of. */
export function readTranscript() {
  const reading = new Reading();
  for (const entry of shownEntries()) READERS.get(entry.kind)?.call(reading, entry, entry.model?.[0] ?? entry.data);
  return reading.finish();
}

class Reading {
  items = new Set(); // Items, and calls that become items once their results are known.
  requests = new Map(); // By requestId: what has been read of each so far.
  unsaid = new Set(); // The items of inputs that no `pi.user` has repeated.
  calls = new Map(); // Those with no result so far, by id.
  runCalls = new Map(); // The items of calls to other runs, by id.
  asks = new Map();
  current = undefined; // The request whose turn is open. One that starts meanwhile is a steer that joins it.
  started = null; // The request that the next `pi.user` belongs to.
  lastSpeaker = null; // The request that the end of the conversation belongs to.
  lastAnswer = null;

  add(entry, build, more) {
    const item = { key: keyOf(entry), entry: entry.id, build, ...more };
    this.items.add(item);
    return item;
  }

  about(requestId) {
    if (!this.requests.has(requestId)) this.requests.set(requestId, { requestId, input: run.recalled.get(requestId) });
    return this.requests.get(requestId);
  }

  // Turns repeats an input as a message when its turn starts. A plain hook may never, so its input stands in.
  input(entry, input) {
    const item = this.add(entry, () => userMessage(input), { text: textOf(input.content) });
    this.unsaid.add(item);
    Object.assign(this.about(input.requestId), { input, item, plain: true });
  }

  status(entry, { requestId, status, message }) {
    const about = this.about(requestId);
    this.items.delete(about.refusal);
    if (REFUSALS.has(status))
      about.refusal = this.add(entry, () => notice("bad", "alert", REFUSALS.get(status), message));
  }

  turn(entry, turn) {
    const about = this.about(turn.requestId);
    const { state, lane } = turn;
    const { halt, waitsInQueue } = about; // The second is undefined if no earlier state of the turn is loaded.
    Object.assign(about, { halt: null, waitsInQueue: state === "queued" });
    if (halt) halt.stamp = state === "aborted" ? "dismissed" : "resumed";
    if (state === "queued") this.queued(about, halt);
    else if (state === "running") this.running(entry, about, waitsInQueue);
    else if (lane) this.interrupted(entry, about, turn);
    else if (state !== "waiting" && !halt) this.ended(entry, about, turn, waitsInQueue ?? (dequeued.has(turn) || null));
  }

  queued(about, halt) {
    this.items.delete(about.item);
    this.unsaid.delete(about.item);
    about.plain = false;
    if (!halt) return;
    about.lastHalt = halt;
    abandon(about.cut);
    for (const call of this.calls.values()) if (call.endedWith === about) call.endedWith = null;
  }

  running(entry, about, leftQueue) {
    this.started = about;
    if (leftQueue) about.joined = this.current !== undefined;
    this.current ??= about;
    if (!leftQueue) return;
    // A resumed turn says its question no second time, and its answer would seem to be to the newest one.
    if (this.lastSpeaker !== about) about.echo = this.echo(entry, about, [icon("retry"), "Resumed"], ".echo");
    this.lastSpeaker = about;
  }

  /** A turn's input, where the journal has no message for it. */
  echo(entry, { requestId, input }, note, look) {
    const build = () => userMessage(input ?? inputOf(requestId) ?? { content: "An earlier message" }, note, look);
    return this.add(entry, build, { key: `${keyOf(entry)}/echo`, stamp: Boolean(input) });
  }

  interrupted(entry, about, turn) {
    abandon(this.answerCutBy(entry));
    const title = `${withReason("Interrupted", turn.reason)}. ${attemptName(turn)}.`;
    this.add(entry, () => notice("warn", "retry", title, turn.message));
  }

  answerCutBy(entry) {
    return this.lastAnswer?.cut && this.lastAnswer.at === entry.at ? this.lastAnswer : null;
  }

  /** `leftQueue` is null if it is not known whether the turn had begun. */
  ended(entry, about, turn, leftQueue) {
    const { state } = turn;
    if (leftQueue) {
      this.echo(entry, about, state === "aborted" && "Withdrawn", state === "aborted" ? ".withdrawn" : "");
      if (state === "aborted") return;
    } else if (about.joined) {
      return; // A steer ends with the turn that it joined.
    } else {
      about.cut = this.answerCutBy(entry);
      this.current = undefined;
      this.calls.forEach((call) => (call.endedWith ??= about));
    }
    if (state === "aborted" && leftQueue === null) this.calledOff(entry, about);
    else if (state === "aborted") this.add(entry, () => notice("quiet", "stop", "Stopped"));
    else if (state !== "done") this.halted(entry, about, turn);
  }

  /** It was stopped, withdrawn or dismissed, and the entries that would say which are not loaded. */
  calledOff(entry, { requestId, input }) {
    const build = () => notice("quiet", "stop", "Called off", excerpt(textOf(inputOf(requestId)?.content ?? "")));
    this.add(entry, build, { stamp: `called off ${Boolean(input)}` });
  }

  halted(entry, about, turn) {
    const again = about.lastHalt?.cause === `${turn.reason} ${turn.message}`;
    if (again) this.items.delete(about.lastHalt);
    const open = () => haltCard({ ...turn, entry: entry.id }, aim, { again, plain: about.plain });
    const build = () => (halt.stamp ? settledHalt(turn, halt.stamp) : open());
    const halt = (about.halt = this.add(entry, build, { cause: `${turn.reason} ${turn.message}` }));
    // An older stretch does not hold what became of the turn.
    const later = run.past && newestAbout("door.turn", turn.requestId);
    if (later?.id > entry.id) halt.stamp = later.data.state === "aborted" ? "dismissed" : "resumed";
  }

  user(entry, message) {
    if (message.internal) return this.add(entry, () => internalMessage(message));
    const text = textOf(message.content);
    const standIn = [...this.unsaid].find((item) => item.text === text);
    const { input, joined, echo } = this.started ?? {};
    this.items.delete(standIn);
    this.unsaid.delete(standIn);
    this.items.delete(echo);
    this.started = null;
    const build = () =>
      userMessage({ ...input, content: message.content }, joined && [icon("steer"), "Steered the turn"]);
    this.add(entry, build, { stamp: `${joined} ${Boolean(input)}` });
  }

  assistant(entry, message) {
    if (hasProse(message)) {
      const build = () => (item.stamp === "abandoned" ? abandonedAnswer(message) : assistantMessage(message));
      const cut = ["aborted", "error"].includes(message.stopReason);
      const item = (this.lastAnswer = this.add(entry, build, { at: entry.at, cut, stamp: isVerbatim() }));
    }
    blocksOf(message.content).forEach(({ type, id, name, arguments: args }, index) => {
      if (type === "toolCall")
        this.calls.set(id, this.add(entry, null, { key: `${keyOf(entry)}/${index}`, id, name, args }));
    });
  }

  result(entry, result) {
    const call = this.calls.get(result.toolCallId) ?? this.add(entry, null, { name: result.toolName ?? "tool" });
    Object.assign(call, { result, resultId: entry.id });
    this.calls.delete(result.toolCallId);
  }

  ask(entry, data) {
    const ask = this.asks.get(data.id);
    if (data.phase === "requested") this.asks.set(data.id, data);
    else if (ask) this.add(entry, () => resolvedAsk(ask, data));
  }

  runCall(entry, data) {
    if (!this.runCalls.has(data.id)) this.runCalls.set(data.id, this.add(entry));
    Object.assign(this.runCalls.get(data.id), { stamp: entry.id, build: () => callNotice(data) });
  }

  restored(entry) {
    this.add(entry, restoredNotice);
  }

  finish() {
    const items = [...this.items].map((item) => (item.build ? item : { ...item, ...callItem(item) }));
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
  ["door.call", Reading.prototype.runCall],
  ["door.restored", Reading.prototype.restored],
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
  if (ending) state = ending.isError ? (ending.outcome ?? "failed") : "done";
  else if (call.endedWith || run.past || (run.status && !isBusy() && !live)) state = "unfinished";
  return toolItem({ ...call, live }, state);
}
