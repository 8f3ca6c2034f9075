// The message that is being written: its text and its files. Both are kept through a reload.

import { takeAnswerDraft } from "../common/asks.js";
import { changed, until } from "../common/changes.js";
import { byId } from "../common/dom.js";
import { isCalledOff, jsonOrNull, upload } from "../common/requests.js";
import { insist } from "../common/retries.js";
import { session, subject } from "../common/session.js";
import { randomId, tabStorage } from "../common/storage.js";
import { blocksOf, textOf } from "../common/wording.js";
import { fileRoute } from "./attachments.js";
import { currentTarget, toTarget } from "./door.js";
import { watchEntries } from "./state.js";

// A browser has six connections to a server, and a Stop must still find one.
const UPLOADS_AT_ONCE = 2;

export const messageBox = byId("message");

const storedFile = (path) => ({ path, state: "stored" });

/** Each is `{path, state}`, where the state is "sending", "retrying", "stored" or "failed". */
export const draftFiles = [];

let writer; // The subject whose draft is shown.

/** Each subject has a draft of its own, so that a change of token neither shows nor loses another's. */
export function drawDraft() {
  if (session.state === "locked" || writer === subject()) return;
  writer = subject();
  const kept = tabStorage.get(`draft ${writer}`);
  messageBox.value = kept?.text ?? "";
  draftFiles.splice(0, Infinity, ...(kept?.paths ?? []).map(storedFile));
}

const uploading = () => draftFiles.filter(({ state }) => state === "sending" || state === "retrying");

export const isUploading = () => uploading().length > 0;
export const hasDraft = () => Boolean(messageBox.value.trim() || draftFiles.length);

function draftChanged() {
  const paths = draftFiles.filter(({ state }) => state === "stored").map(({ path }) => path);
  tabStorage.set(`draft ${writer}`, (messageBox.value || paths.length) && { text: messageBox.value, paths });
  changed({ deltasOnly: true });
}

/** Empty the draft, and return it as a message's content. */
export function takeDraft() {
  const text = messageBox.value;
  const files = draftFiles.splice(0).map(({ path }) => ({ type: "file", path }));
  messageBox.value = "";
  draftChanged();
  return files.length ? [...(text.trim() ? blocksOf(text) : []), ...files] : text;
}

export function addToDraft(content) {
  const ofType = (type) => blocksOf(content).filter((block) => block.type === type);
  messageBox.value = [textOf(ofType("text")), messageBox.value].filter(Boolean).join("\n");
  draftFiles.push(...ofType("file").map(({ path }) => storedFile(path)));
  draftChanged();
}

/** Each file gets a directory of its own, so that it keeps its name and replaces nothing. */
export function attachFile(file) {
  const name = file.name.replace(/[\0-\x1f\x7f/\\]|^\.*$/g, "_");
  const item = { path: `uploads/${randomId(6)}/${name}`, file };
  draftFiles.push(item);
  sendFile(item);
}

export async function sendFile(item) {
  const { signal } = (item.control = new AbortController());
  const target = currentTarget();
  const mark = (fields) => {
    Object.assign(item, fields);
    draftChanged();
  };
  const onProgress = (sent) => mark({ state: "sending", sent });
  const attempt = (ended) =>
    toTarget(target, ended, (headers) =>
      upload(fileRoute(item.path), item.file, { headers, signal: ended, onProgress }),
    );
  const onRetry = () => mark({ state: "retrying", mayBeThere: true });
  onProgress(0);
  try {
    // A dropped directory cannot be read, which would look like a server that is down.
    await item.file.slice(0, 1).arrayBuffer();
    await until(() => uploading().indexOf(item) < UPLOADS_AT_ONCE, signal);
    await insist(attempt, { signal, onRetry });
    mark({ state: "stored" });
  } catch (error) {
    // A `chat` token may not replace a file, not even with the one whose reply was lost.
    if (error.status === 409 && item.mayBeThere) return mark({ state: "stored" });
    const unreadable = error instanceof DOMException && !isCalledOff(error);
    mark({ state: "failed", refusal: unreadable ? "It cannot be read as a file." : error.message });
  }
}

export function removeFile(item) {
  item.control?.abort();
  draftFiles.splice(draftFiles.indexOf(item), 1);
  draftChanged();
}

drawDraft();
messageBox.oninput = draftChanged;
// What was typed for an ask that has closed without it moves to the message box.
watchEntries(({ kind, data }) => {
  const typed = kind === "door.ask" && data.phase === "resolved" && takeAnswerDraft(data);
  if (!typed) return;
  const meant = typed.json ? jsonOrNull(typed.text) : typed.text;
  if (JSON.stringify(meant) !== JSON.stringify(data.answer)) addToDraft(typed.text);
});
