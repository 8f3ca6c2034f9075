// The panel beside the conversation, or on a narrow screen over it: search, files, or the timeline.

import { changed } from "../common/changes.js";
import { byId } from "../common/dom.js";
import { may } from "../common/session.js";
import { preferences } from "../common/storage.js";

const roomForBoth = matchMedia("(min-width: 60rem)");
const panelButtons = new Map(
  [...byId("views").children].map((button) => [button.getAttribute("aria-controls"), button]),
);

let chosenPanel = null;

export const isShown = (name) => chosenPanel === name && (name === "search" || may("read"));

export function drawPanels() {
  for (const [name, button] of panelButtons) {
    byId(name).hidden = !isShown(name);
    button.ariaExpanded = isShown(name);
  }
  document.querySelector("main").inert = isShown(chosenPanel) && chosenPanel !== null && !roomForBoth.matches;
}

function showPanel(name) {
  chosenPanel = name;
  drawPanels();
  changed();
}

/** Let the conversation be seen. */
export const makeRoom = () => roomForBoth.matches || showPanel(null);

const showDefaultPanel = () =>
  showPanel(roomForBoth.matches && preferences.get("timeline") !== false ? "timeline" : null);

for (const [name, button] of panelButtons) {
  button.onclick = () => {
    if (name === "timeline" && roomForBoth.matches) preferences.set("timeline", !isShown(name));
    showPanel(isShown(name) ? null : name);
    if (isShown("search")) byId("sought").focus();
  };
}
document.addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || !chosenPanel || roomForBoth.matches) return;
  panelButtons.get(chosenPanel).focus();
  showPanel(null);
});
roomForBoth.onchange = showDefaultPanel;
showDefaultPanel();
