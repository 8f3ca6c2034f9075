// Files of the run's `work/` on their way to the person. None is ever opened as a document of this origin.

import { report } from "../common/commands.js";
import { h, icon } from "../common/dom.js";
import { chunksOf } from "../common/requests.js";
import { insist } from "../common/retries.js";
import { unmasked } from "../common/values.js";
import { size } from "../common/wording.js";

// SVG is left out: it is a document, and could be opened as one.
export const PICTURE_TYPES = new Map([
  ["png", "image/png"],
  ["jpg", "image/jpeg"],
  ["jpeg", "image/jpeg"],
  ["gif", "image/gif"],
  ["webp", "image/webp"],
]);
const MAX_PREVIEW_BYTES = 8 * 1024 * 1024;
// A browser has started to save a file long before this.
const BLOB_LIFE_MS = 60_000;

export const baseName = (path) => path.split("/").at(-1);

export function fileRoute(path) {
  const parts = path.split("/").filter((part) => part !== ".");
  // The browser would resolve it, and so ask for another route or another run.
  if (parts.includes("..")) throw new Error("That path leads out of the run's files.");
  return `files/${parts.map((part) => encodeURIComponent(part.toWellFormed())).join("/")}`;
}

/** `onProgress` gets the bytes so far. */
function fetchFile(path, type, onProgress) {
  return insist(async (signal) => {
    const pieces = [];
    let bytes = 0;
    for await (const chunk of chunksOf(fileRoute(path), { signal })) {
      pieces.push(new Blob([chunk])); // The browser may keep a blob on its disk.
      onProgress((bytes += chunk.length));
    }
    return new Blob(pieces, { type });
  });
}

export function downloadButton(selector, path, detail) {
  const note = h("span.aside", detail);
  const name = unmasked(baseName(path));
  const button = h(selector, { title: `Download ${unmasked(path)}` }, icon("file"), h("span.hint", name), note);
  button.onclick = async () => {
    if (button.ariaBusy) return;
    button.ariaBusy = true;
    try {
      const file = await fetchFile(path, "application/octet-stream", (bytes) => (note.textContent = `${size(bytes)}…`));
      const href = URL.createObjectURL(file);
      h("a", { href, download: baseName(path) }).click();
      setTimeout(() => URL.revokeObjectURL(href), BLOB_LIFE_MS);
    } catch (error) {
      report(error);
    }
    [button.ariaBusy, note.textContent] = [null, detail ?? ""];
  };
  return button;
}

/** A file in a message. A picture is also shown, once it comes into view. */
export function attachment(path) {
  const node = h("div.attachment", downloadButton("button.chip", path));
  const type = PICTURE_TYPES.get(path.split(".").at(-1).toLowerCase());
  const inView = new IntersectionObserver((sightings) => {
    if (!sightings.some(({ isIntersecting }) => isIntersecting)) return;
    inView.disconnect();
    preview(path, type).then(
      (image) => node.prepend(image),
      () => {},
    ); // It can be downloaded all the same.
  });
  if (type) inView.observe(node);
  return node;
}

async function preview(path, type) {
  const file = await fetchFile(path, type, (bytes) => {
    if (bytes > MAX_PREVIEW_BYTES) throw new Error("The picture is too large to show.");
  });
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file);
  });
  const image = h("img", { src: reader.result, alt: baseName(path) });
  await image.decode();
  return image;
}
