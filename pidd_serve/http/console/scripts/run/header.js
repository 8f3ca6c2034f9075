// The run's name and state, in the header and for a screen reader.

import { byId, setText } from "../common/dom.js";
import { announce, drawFrame } from "../common/frame.js";
import { haltTitle } from "../common/halts.js";
import { isForEveryRun, may, session } from "../common/session.js";
import { BASE_PATH, isHosted } from "../common/storage.js";
import { attemptName, excerpt, isApproval, textOf, when } from "../common/wording.js";
import { isBusy, run, watchEntries } from "./state.js";

const LINK_STATES = {
  connecting: ["quiet", "Connecting"],
  lost: ["warn", "Reconnecting"],
  released: ["quiet", "Released"],
  absent: ["good", "Ready"],
  deleted: ["bad", "Deleted"],
};
const OUTAGES = {
  lost: "The server cannot be reached. What you send will go when it is back.",
  released: "The app has released the run.",
  deleted: "This run has been deleted.",
};
const APP_STATES = { paused: ["warn", "Paused"], done: ["good", "Finished"], failed: ["bad", "Failed"] };

export function drawHeader() {
  const { status, link } = run;
  const known = status?.run ?? (isHosted ? BASE_PATH.split("/").at(-2) : "pidd-serve");
  const name = may("read") ? known : "Chat";
  setText(byId("run-name"), name);
  setText(byId("run-facts"), status && may("read") ? `${status.harness} · generation ${status.generation}` : "");
  document.title = `${run.asks.size ? "● " : ""}${name}${status && may("read") ? " · pidd-serve" : ""}`;
  byId("all-runs").hidden = !(isHosted && session.state === "open" && may("read") && isForEveryRun());
  drawFrame(stateNow(), { outage: link.message || OUTAGES[link.state] || run.breakdown });
}

function stateNow() {
  if (run.breakdown && run.link.state !== "lost") return ["bad", "Cannot open"];
  if (run.link.state !== "live" || !run.status) return LINK_STATES[run.link.state] ?? LINK_STATES.connecting;
  const { turn, status } = run;
  if (run.asks.size) return ["warn", "Waiting for you"];
  if (turn?.lane) return ["warn", `${attemptName(turn)} at ${when(turn.wakeAt)}`];
  if (turn?.state === "waiting" && turn.wakeAt > Date.now()) return ["quiet", `Sleeping until ${when(turn.wakeAt)}`];
  if (turn?.state === "waiting" && !turn.wakeAt) return ["quiet", "Waiting"];
  return isBusy() ? ["active", "Working"] : (APP_STATES[status.status] ?? ["good", "Ready"]);
}

function newsOf({ kind, data, model }) {
  if (kind === "pi.assistant")
    return excerpt(textOf(model[0].content)).trim() && `Agent: ${excerpt(textOf(model[0].content))}`;
  if (kind === "door.ask" && data.phase === "requested") {
    return `${isApproval(data) ? "Approval needed" : "The agent asks"}: ${excerpt(data.question)}`;
  }
  if (kind !== "door.turn") return null;
  if (data.state === "held" || data.state === "failed") return haltTitle(data);
  return data.state === "aborted" && "The turn was stopped or withdrawn.";
}

watchEntries((entry, isNews) => {
  const news = isNews && !document.hidden && newsOf(entry);
  if (news) announce(news);
});
