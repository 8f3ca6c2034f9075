// Tells the parts of the page that something has changed: at once those that wait, and at the next frame those that draw.

const drawers = [];
const waiters = new Set();
let frameAsked = false;

export const changes = { revision: 0 }; // It rises with every change but a delta of the streamed answer.

export function watch(draw) {
  drawers.push(draw);
}

/** Draw at the next frame, however many changes come before it. */
export function changed({ deltasOnly = false } = {}) {
  if (!deltasOnly) changes.revision++;
  for (const look of [...waiters]) look();
  if (frameAsked) return;
  frameAsked = true;
  requestAnimationFrame(() => {
    frameAsked = false;
    const focused = document.activeElement;
    for (const draw of drawers) draw();
    // Otherwise whoever has pressed a button that is now gone would have to start again from the top of the page.
    if (focused !== document.body && !focused.checkVisibility()) focusHome();
  });
}

/** Put the keyboard's focus in the page's resting place. */
export function focusHome(options) {
  // On a phone the message box would cover half of the conversation with a keyboard.
  const places = matchMedia("(pointer: fine)").matches ? ["message", "scroller", "inbox"] : ["scroller", "inbox"];
  const home = places.map((id) => document.getElementById(id)).find((node) => node?.checkVisibility());
  home?.focus({ preventScroll: true, ...options });
}

/** Wait for a condition. It works in a hidden tab too, which draws no frames. */
export function until(condition, signal) {
  return new Promise((resolve, reject) => {
    const look = () => {
      if (!signal?.aborted && !condition()) return;
      waiters.delete(look);
      signal?.removeEventListener("abort", look);
      signal?.aborted ? reject(signal.reason) : resolve();
    };
    waiters.add(look);
    signal?.addEventListener("abort", look);
    look();
  });
}

document.addEventListener("visibilitychange", () => changed());
