// Browses the run's `work/`.

import { changed } from "../common/changes.js";
import { byId, h, icon, reconcile, setText } from "../common/dom.js";
import { isCalledOff } from "../common/requests.js";
import { newestOnly, read } from "../common/retries.js";
import { session } from "../common/session.js";
import { unmasked } from "../common/values.js";
import { size } from "../common/wording.js";
import { downloadButton, fileRoute } from "./attachments.js";
import { isShown } from "./panels.js";
import { run, watchEntries } from "./state.js";

const PAGE_FILES = 200;

const nextListing = newestOnly();

let listing = { parts: [], files: [] };
let isStale = true;

export function drawFiles() {
  if (listing.session !== session.ended) [listing, isStale] = [{ parts: [], files: [], session: session.ended }, true];
  if (!isShown("files")) isStale = true;
  else if (isStale && run.loaded) browse(listing.parts, listing.files);
  const { parts, files, note, next } = listing;
  const crumbs = ["work", ...parts].map((name, depth) => ({
    key: parts.slice(0, depth).join("/"),
    build: () => h("button.plain", { onclick: () => browse(parts.slice(0, depth)) }, `${unmasked(name)}/`),
  }));
  const rows = files.map((file) => ({
    key: [...parts, file.name].join("/"),
    stamp: `${file.type} ${file.bytes}`,
    build: () => h("li", fileRow([...parts, file.name], file)),
  }));
  reconcile(byId("crumbs"), crumbs);
  reconcile(byId("listing"), rows);
  setText(byId("files-note"), note ?? "");
  byId("more-files").hidden = !next;
}

/** `shown` stay until the reply has come. With `after`, it adds to them. */
async function browse(parts, shown = [], after = null) {
  const signal = nextListing();
  const own = (listing = { parts, files: shown, note: shown.length ? "" : "Loading…", session: session.ended });
  isStale = false;
  changed();
  try {
    const query = new URLSearchParams({ limit: PAGE_FILES, ...(after && { after }) });
    const { files, next } = await read(`${fileRoute(parts.join("/"))}?${query}`, { signal });
    Object.assign(own, { files: after ? [...shown, ...files] : files, next });
    own.note = own.files.length ? "" : "There are no files here.";
  } catch (error) {
    if (!isCalledOff(error)) Object.assign(own, { files: [], note: error.message });
  }
  changed();
}

function fileRow(parts, { name, type, bytes }) {
  if (type === "other") return h("span.row", icon("cross"), h("span.hint", unmasked(name)));
  if (type !== "directory")
    return downloadButton("button.row", parts.join("/"), type === "link" ? "link" : size(bytes));
  const onclick = () => {
    byId("refresh-files").focus();
    browse(parts);
  };
  return h("button.row", { onclick }, icon("folder"), h("span.hint", unmasked(name)), icon("chevron"));
}

byId("refresh-files").onclick = () => browse(listing.parts, listing.files);
byId("more-files").onclick = () => browse(listing.parts, listing.files, listing.next);
watchEntries(({ kind }) => (isStale ||= kind === "door.turn" || kind === "pi.tool-result"));
