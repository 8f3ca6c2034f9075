// The message box, with its buttons and keys.

import { focusHome, until } from "../common/changes.js";
import { byId, isSendKey, setText } from "../common/dom.js";
import { may } from "../common/session.js";
import { stopTurn } from "./actions.js";
import { draftFiles, hasDraft, isUploading, messageBox, takeDraft } from "./draft.js";
import { send } from "./outbox.js";
import { followLatest } from "./place.js";
import { isBusy, run } from "./state.js";

// A key that is pressed again sooner than this is still meant for the turn that it has just stopped.
const SAME_STOP_MS = 1000;

const composer = byId("composer");

let awaitsUploads = false;
let stopPressedAt = -Infinity;
let measured;

export function drawComposer() {
  const busy = isBusy();
  const queues = busy && may("read");
  composer.classList.toggle("busy", busy);
  setText(byId("send-label"), awaitsUploads ? "Uploading…" : queues ? "Queue" : "Send");
  byId("send").disabled = byId("steer").disabled = !hasDraft();
  if (run.asks.size) messageBox.placeholder = "Answer above, or send a message for later";
  else messageBox.placeholder = queues ? "Queue a follow-up, or steer this turn" : "Send a message";
  if (measured === messageBox.value || !messageBox.checkVisibility()) return;
  measured = messageBox.value;
  messageBox.style.height = "";
  if (measured) messageBox.style.height = `${messageBox.scrollHeight}px`;
}

async function submitDraft(whenBusy) {
  messageBox.focus();
  if (awaitsUploads) return;
  if (isUploading()) {
    // What is sent must be what the person meant to send, so an edit meanwhile calls it off.
    const written = () => JSON.stringify([messageBox.value, draftFiles.map(({ path }) => path)]);
    const meant = written();
    awaitsUploads = true;
    drawComposer();
    await until(() => !isUploading() || written() !== meant);
    awaitsUploads = false;
    if (written() !== meant) return;
  }
  if (!hasDraft() || draftFiles.some(({ state }) => state === "failed")) return;
  send(takeDraft(), whenBusy);
  followLatest();
}

function stopByKey({ timeStamp }) {
  if (timeStamp - stopPressedAt > SAME_STOP_MS && isBusy()) stopTurn();
  stopPressedAt = timeStamp;
}

composer.onsubmit = (event) => {
  event.preventDefault();
  submitDraft("followUp");
};
messageBox.onkeydown = (event) => {
  if (isSendKey(event)) {
    event.preventDefault();
    // A key that is still down from Approve or Answer has followed the focus here.
    if (!event.repeat) submitDraft((event.ctrlKey || event.metaKey) && may("read") ? "steer" : "followUp");
  } else if (event.key === "Escape" && !event.isComposing && !event.repeat) {
    stopByKey(event);
  }
};
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("textarea, input")) return;
  event.preventDefault();
  messageBox.focus();
});
byId("steer").onclick = () => submitDraft("steer");
byId("stop").onclick = (event) => (event.detail ? stopTurn() : stopByKey(event));
if (/Mac|iPhone|iPad/.test(navigator.userAgent)) byId("steer-key").textContent = "⌘ Enter";
// With no message box, the page would open with a ring round the whole conversation.
requestAnimationFrame(() =>
  setTimeout(() => document.activeElement === document.body && focusHome({ focusVisible: false })),
);
