// Starts the host's page.

import { watch } from "../common/changes.js";
import { byId, setText } from "../common/dom.js";
import { drawFrame, setUpFrame } from "../common/frame.js";
import { board, keepFresh } from "./board.js";
import { setUpCreation } from "./creation.js";
import { drawInbox, waitingCount } from "./inbox.js";
import { drawRuns } from "./runs.js";

function drawHeader() {
  const { counts, outage, missing } = board;
  const state = outage ? ["warn", "Reconnecting"] : counts ? ["good", "Live"] : ["quiet", "Connecting"];
  const warnings = missing.map(({ url }) => `The host at ${url} does not answer, so its runs are missing here.`);
  drawFrame(state, { outage, warnings });
  document.title = `${waitingCount() ? `(${waitingCount()}) ` : ""}All runs · pidd-serve`;
}

// A narrow screen shows the runs or the inbox.
for (const button of byId("sides").children) {
  button.onclick = () => {
    byId("board").dataset.side = button.dataset.side;
    for (const each of byId("sides").children) each.ariaPressed = each === button;
  };
}
setText(byId("host-facts"), location.host);
setUpFrame();
setUpCreation();
[drawHeader, drawRuns, drawInbox].forEach(watch);
keepFresh();
