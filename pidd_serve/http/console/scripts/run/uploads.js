// The ways to attach a file (the button, a paste, a drop), and the files above the message box.

import { byId, h, icon, iconButton, reconcile, setText } from "../common/dom.js";
import { may, session } from "../common/session.js";
import { unmasked } from "../common/values.js";
import { size } from "../common/wording.js";
import { baseName } from "./attachments.js";
import { attachFile, draftFiles, messageBox, removeFile, sendFile } from "./draft.js";

export function drawUploads() {
  byId("attached").hidden = !draftFiles.length;
  const rows = draftFiles.map((item) => ({
    key: item,
    stamp: item.state === "failed",
    build: () => uploadRow(item),
    update: (row) => drawProgress(row, item),
  }));
  reconcile(byId("attached"), rows);
}

function uploadRow(item) {
  const name = unmasked(baseName(item.path));
  const failed = item.state === "failed";
  const remove = iconButton("cross", `Remove ${name}`, () => removeFile(item));
  remove.classList.add("acts");
  const retry = failed && iconButton("retry", `Upload ${name} again`, () => sendFile(item));
  const bar = h("progress", { ariaLabel: `Upload of ${name}`, max: item.file?.size || 1 });
  const note = failed ? h("span.fault", { role: "alert" }, item.refusal) : h("span.aside");
  return h("li.chip", icon(failed ? "alert" : "file"), h("span.hint", name), bar, note, retry, remove);
}

function drawProgress(row, { state, sent, file }) {
  Object.assign(row.querySelector("progress"), { hidden: state !== "sending", value: sent ?? 0 });
  if (state === "failed") return;
  setText(row.querySelector(".aside"), state === "retrying" ? "Trying again…" : file ? size(file.size) : "");
}

const mayAttach = () => may("chat") && session.state === "open";
const carriesFiles = ({ dataTransfer }) => dataTransfer?.types.includes("Files");

byId("attach").onclick = () => byId("picker").click();
byId("picker").onchange = ({ target }) => {
  [...target.files].forEach(attachFile);
  target.value = "";
  messageBox.focus();
};
messageBox.onpaste = (event) => {
  const { files, types } = event.clipboardData;
  // Cells from a spreadsheet come with a picture of themselves, and it is the text that is meant.
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  [...files].forEach(attachFile);
};
// Left to itself, the browser would leave the page to show the file.
document.addEventListener("dragover", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", mayAttach());
});
document.addEventListener(
  "dragleave",
  ({ relatedTarget }) => relatedTarget || document.body.classList.remove("dropping"),
);
document.addEventListener("drop", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  document.body.classList.remove("dropping");
  if (mayAttach()) [...event.dataTransfer.files].forEach(attachFile);
});
