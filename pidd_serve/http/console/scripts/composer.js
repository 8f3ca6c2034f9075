// The message box with its buttons and keys, and the queue above it.

import { send, stopAll, stopTurn, withdraw } from "./actions.js";
import { isSendKey } from "./asks.js";
import { followLatest } from "./conversation.js";
import { byId, h, icon, reconcile, setText } from "./dom.js";
import { tabStorage } from "./storage.js";
import { isBusy, run } from "./run.js";
import { excerpt, textOf } from "./wording.js";

// A queue may hold 10,000 inputs. Its title counts them all.
const MAX_QUEUE_ROWS = 50;

const composer = byId("composer");
const messageBox = byId("message");

export function drawComposer() {
  const busy = isBusy();
  composer.classList.toggle("busy", busy);
  setText(byId("send-label"), busy ? "Queue" : "Send");
  messageBox.placeholder = run.asks.size
    ? "Answer above, or queue a message"
    : busy
      ? "Queue a follow-up, or steer this turn"
      : "Send a message";
  drawQueue();
}

function drawQueue() {
  const inputs = [...run.inbox];
  const inTurn = [...inputs.filter(([, how]) => how === "steer"), ...inputs.filter(([, how]) => how !== "steer")];
  const rows = inTurn.slice(0, MAX_QUEUE_ROWS).map(([requestId, whenBusy]) => ({
    key: requestId,
    stamp: run.entries[0]?.id,
    build: () => queueRow(requestId, whenBusy),
  }));
  byId("queue").hidden = !inputs.length;
  setText(byId("queue-title"), `${inputs.length.toLocaleString()} queued`);
  reconcile(byId("queue-list"), rows);
}

function queueRow(requestId, whenBusy) {
  // An input from before the loaded entries is known only by its id.
  const input = run.entries.findLast(({ kind, data }) => kind === "door.input" && data.requestId === requestId);
  const label = input ? excerpt(textOf(input.data.content)) : requestId;
  const remove = { ariaLabel: `Withdraw ${label}`, title: "Withdraw", onclick: () => withdraw(requestId) };
  const tag = whenBusy === "steer" && h("span.tag", "steer");
  return h("li", tag, h("span.hint", { dir: "auto" }, label), h("button.plain.square", remove, icon("cross")));
}

function submitDraft(whenBusy) {
  if (messageBox.value.trim()) {
    send(messageBox.value, whenBusy);
    messageBox.value = "";
    draftChanged();
    followLatest();
  }
  messageBox.focus();
}

function draftChanged() {
  tabStorage.set("draft", messageBox.value);
  byId("send").disabled = byId("steer").disabled = !messageBox.value.trim();
  messageBox.style.height = "";
  if (messageBox.value) messageBox.style.height = `${messageBox.scrollHeight}px`;
}

composer.onsubmit = (event) => {
  event.preventDefault();
  submitDraft("followUp");
};
messageBox.oninput = draftChanged;
messageBox.onkeydown = (event) => {
  if (isSendKey(event)) {
    event.preventDefault();
    submitDraft(event.ctrlKey || event.metaKey ? "steer" : "followUp");
  } else if (event.key === "Escape" && !event.isComposing && !event.repeat && isBusy()) {
    stopTurn();
  }
};
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("textarea, input")) return;
  event.preventDefault();
  messageBox.focus();
});
byId("steer").onclick = () => submitDraft("steer");
byId("stop").onclick = stopTurn;
byId("stop-all").onclick = stopAll;
if (/Mac|iPhone|iPad/.test(navigator.userAgent)) byId("steer-key").textContent = "⌘ Enter";
messageBox.value = tabStorage.get("draft") ?? "";
draftChanged();
// On a phone this would cover half of the conversation with a keyboard.
if (matchMedia("(pointer: fine)").matches) messageBox.focus();
