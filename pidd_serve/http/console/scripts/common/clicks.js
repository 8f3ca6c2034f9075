// One gesture, one action. A button of the class `acts` changes the page, so something else may slide under the pointer.

import { byId } from "./dom.js";

// The usual time for a double click.
const SHIELD_MS = 500;

const shield = byId("shield");
let shieldTimer;

/** A small, clear patch takes the second click, whatever is under it by then. */
function guardClick(event) {
  if (!event.detail || !event.target.closest(".acts")) return; // The keyboard's clicks have no count.
  if (event.detail > 1) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  Object.assign(shield.style, { left: `${event.clientX}px`, top: `${event.clientY}px` });
  shield.hidden = false;
  clearTimeout(shieldTimer);
  shieldTimer = setTimeout(() => (shield.hidden = true), SHIELD_MS);
}

export function guardClicks() {
  document.addEventListener("click", guardClick, { capture: true });
  shield.onmousedown = (event) => event.preventDefault(); // The focus stays where it is.
}
