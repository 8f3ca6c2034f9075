// Times, reasons and content, as a person would say them.

const EXCERPT_CHARS = 160;
const REASONS = new Map([
  ["server_shutdown_interrupted", "the instance was stopped"],
  ["process_lost", "its process was lost"],
  ["transient_failure", "a passing failure"],
  ["effect_interrupted", "an effect was cut, and may or may not have happened"],
  ["code_changed", "the code no longer fits its stored steps"],
  ["replay_diverged", "the code no longer does what is stored"],
  ["restored", "the run was restored from a copy"],
  ["max_cost", "it has spent as much as it may"],
  ["token_budget", "the run has used as many tokens as it may"],
  ["max_steps", "it has made as many model calls as it may"],
  ["bad_output", "the model's answers did not fit"],
  ["mcp_failed", "a tool server failed"],
  ["cancelled", "it was cancelled"],
  ["restart_limit", "it was interrupted too often"],
  ["stalled", "it went silent"],
  ["error", "it raised an error"],
]);

let timeFormat, dateFormat;

export const inWords = (reason) => REASONS.get(reason) ?? excerpt(reason).replaceAll("_", " ");
export const withReason = (title, reason) => (reason ? `${title}: ${inWords(reason)}` : title);
export const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const isRecord = (value) => value instanceof Object && !Array.isArray(value);
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
/** `parseJson` keeps a number such as 9e-05 as it was written. */
export const numberOf = (value) => Number(value?.rawJSON ?? value);
export const costOf = (message) => numberOf(message?.usage?.cost) || 0;
export const dollars = (cost) => `$${cost.toFixed(cost < 1 ? 4 : 2)}`;
export const blocksOf = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content);

export function textOf(content) {
  return blocksOf(content)
    .map((block) => (block.type === "text" ? block.text : `[${block.path ?? block.type}]`))
    .join("\n");
}

/** The start of a text, or of the values in some JSON, on one line. */
export function excerpt(value) {
  const leaves = (each) => (each instanceof Object ? Object.values(each).flatMap(leaves) : [pretty(each)]);
  const text = leaves(value).join(" · ");
  return text.slice(0, EXCERPT_CHARS).replace(/\s+/g, " ") + (text.length > EXCERPT_CHARS ? "…" : "");
}

/** The time of day, or for another day the date too. */
export function when(at) {
  const date = new Date(at);
  if (Number.isNaN(date.getTime())) return "the far future";
  if (date.toDateString() === new Date().toDateString()) {
    return (timeFormat ??= new Intl.DateTimeFormat([], { timeStyle: "medium" })).format(date);
  }
  return (dateFormat ??= new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" })).format(date);
}

export function duration(ms) {
  if (ms < 1000) return `${Math.max(ms, 0)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

export function size(bytes) {
  const step = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 4);
  return step ? `${(bytes / 1024 ** step).toFixed(1)} ${"KMGT"[step - 1]}iB` : `${bytes} B`;
}

/** Which try a `door.turn` with a lane has scheduled. */
export function attemptName(turn) {
  return turn.lane === "server_restart" ? `Restart ${turn.serverRestarts}` : `Retry ${turn.failureRetries}`;
}

export const isApproval = ({ choices }) => choices?.length === 2 && choices.includes(true) && choices.includes(false);

/** What came of an ask. `resolved` is the data of its second entry, and `ask` of its first, if that is at hand. */
export function verdict(ask, resolved) {
  if (!("answer" in resolved)) return resolved.timedOut ? "Timed out" : "Closed unanswered";
  if (ask && isApproval(ask)) return resolved.answer ? "Approved" : "Denied";
  return "Answered";
}
