// Starts the console.

import { sendLeftovers } from "./actions.js";
import { drawComposer } from "./composer.js";
import { drawConversation } from "./conversation.js";
import { drawFrame } from "./frame.js";
import { stayLinked } from "./connection.js";
import { changed, run, watch } from "./run.js";
import { drawTimeline } from "./timeline.js";

let painted = false;

/** The timeline waits for the conversation, since setting up a time format takes longer than drawing a page of it. */
function afterFirstPaint() {
  if (painted || !run.loaded) return;
  painted = true;
  // A task that is queued while a frame is drawn runs once that frame is painted.
  setTimeout(() => {
    performance.mark("conversation-painted");
    watch(drawTimeline);
    changed();
  });
}

[drawFrame, drawComposer, drawConversation, afterFirstPaint].forEach(watch);
sendLeftovers();
stayLinked();
