// Starts a run's page.

import { changed, watch } from "../common/changes.js";
import { setUpFrame } from "../common/frame.js";
import { drawComposer } from "./composer.js";
import { needs, stayLinked } from "./connection.js";
import { drawConversation } from "./conversation.js";
import { drawDraft, isUploading } from "./draft.js";
import { drawFiles } from "./files.js";
import { drawHeader } from "./header.js";
import { isSending, keepSending } from "./outbox.js";
import { drawOverview } from "./overview.js";
import { drawPanels } from "./panels.js";
import { isFollowing } from "./place.js";
import { drawQueue } from "./queue.js";
import { drawSearch } from "./search.js";
import { run } from "./state.js";
import { drawTimeline } from "./timeline.js";
import { drawUploads } from "./uploads.js";

let painted = false;

/** The timeline waits for the conversation, since setting up a time format takes longer than drawing a page of it. */
function afterFirstPaint() {
  if (painted || !run.loaded) return;
  painted = true;
  // A task that is queued while a frame is drawn runs once that frame is painted.
  setTimeout(() => {
    performance.mark("conversation-painted");
    [drawOverview, drawTimeline].forEach(watch);
    changed();
  });
}

needs.sending = () => isSending() || isUploading();
needs.isReading = () => !isFollowing();
setUpFrame(needs.sending);
[drawHeader, drawPanels, drawQueue, drawDraft, drawUploads, drawComposer, drawConversation].forEach(watch);
[drawSearch, drawFiles, afterFirstPaint].forEach(watch);
keepSending();
stayLinked();
