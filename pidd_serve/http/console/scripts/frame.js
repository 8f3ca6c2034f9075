// What surrounds the conversation: the run's name and state, banners, the token prompt and the theme.

import { byId, icon, setText } from "./dom.js";
import { hasToken, useToken } from "./door.js";
import { reconnect } from "./connection.js";
import { preferences } from "./storage.js";
import { isBusy, report, run } from "./run.js";
import { attemptName, when } from "./wording.js";

const LINK_STATES = {
  connecting: ["quiet", "Connecting"],
  lost: ["warn", "Reconnecting"],
  released: ["quiet", "Released"],
  locked: ["warn", "Needs a token"],
};
const APP_STATES = { paused: ["warn", "Paused"], done: ["good", "Finished"], failed: ["bad", "Failed"] };

const gate = byId("gate");
let promptedFor = null; // The refusal that the prompt last answered.

export function drawFrame() {
  const { status, link } = run;
  const [tone, words] = stateNow();
  byId("state").className = `pill ${tone}`;
  setText(byId("state"), words);
  if (status) {
    setText(byId("run-name"), status.run);
    setText(byId("run-facts"), [status.harness, `generation ${status.generation}`].filter(Boolean).join(" · "));
    document.title = `${run.asks.size ? "● " : ""}${status.run} · pidd-serve`;
  }
  byId("offline").hidden = link.state !== "lost" && link.state !== "released";
  const lost = link.message ?? "The run cannot be reached. Messages will be sent when it is back.";
  setText(byId("offline-text"), link.state === "released" ? "The app has released the run." : lost);
  byId("problem").hidden = !run.problem;
  setText(byId("problem-text"), run.problem ?? "");
  drawGate();
}

function stateNow() {
  if (run.link.state !== "live" || !run.status) return LINK_STATES[run.link.state] ?? LINK_STATES.connecting;
  const { turn, status } = run.status;
  if (run.asks.size) return ["warn", "Waiting for you"];
  if (turn?.lane) return ["warn", `${attemptName(turn)} at ${when(turn.wakeAt)}`];
  if (turn?.state === "waiting" && turn.wakeAt) return ["quiet", `Sleeping until ${when(turn.wakeAt)}`];
  return isBusy() ? ["active", "Working"] : (APP_STATES[status] ?? ["good", "Ready"]);
}

function drawGate() {
  if (run.link.state !== "locked") {
    if (gate.open) gate.close();
    return;
  }
  if (!gate.open) gate.showModal();
  if (promptedFor === run.link) return;
  promptedFor = run.link;
  setText(byId("gate-problem"), hasToken() ? "That token was refused." : "");
}

byId("gate-form").onsubmit = (event) => {
  event.preventDefault();
  const given = byId("token")
    .value.trim()
    .replace(/^Bearer\s+/i, "");
  // fetch would throw on such a header, which looks like a run that cannot be reached.
  if (!/^[!-~]+$/.test(given)) return setText(byId("gate-problem"), "A token is printable ASCII, without spaces.");
  byId("token").value = "";
  setText(byId("gate-problem"), "");
  useToken(given);
  reconnect();
};
gate.oncancel = (event) => event.preventDefault();
gate.onclose = drawGate;
byId("reconnect").onclick = reconnect;
addEventListener("online", () => run.link.state === "lost" && reconnect());
byId("dismiss").onclick = () => report(null);

byId("theme").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  // Switching back returns to following the system.
  const other = (document.documentElement.style.colorScheme || system) === "dark" ? "light" : "dark";
  document.documentElement.style.colorScheme = other === system ? "" : other;
  preferences.set("theme", document.documentElement.style.colorScheme);
};
document.documentElement.style.colorScheme = preferences.get("theme") ?? "";
for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));
