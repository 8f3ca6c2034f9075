// What both pages have: the state, banners, pending commands, the token prompt, the theme and announcements.

import { changed, focusHome } from "./changes.js";
import { guardClicks } from "./clicks.js";
import { pending, problem, report } from "./commands.js";
import { byId, h, icon, iconButton, reconcile, setText } from "./dom.js";
import { hurry } from "./retries.js";
import { may, mayStop, session, signIn, signOut } from "./session.js";
import { preferences } from "./storage.js";
import { unmasked } from "./values.js";

const ANNOUNCED_MS = 10_000;
// Of a flood of news, the newest.
const MAX_ANNOUNCED = 5;

const gate = byId("gate");
const signOutButton = iconButton("exit", "Sign out", () => {
  if (!hasUnsentWork() || confirm("Something has not been sent yet. Sign out and drop it?")) {
    hasUnsentWork = () => false;
    signOut();
  }
});
let hasUnsentWork;

/** `hasUnsent` says whether the page has work of its own that closing it would leave undone. */
export function setUpFrame(hasUnsent = () => false) {
  hasUnsentWork = () => pending.size > 0 || hasUnsent();
  addEventListener("beforeunload", (event) => hasUnsentWork() && event.preventDefault());
  document.querySelector("header").append(iconButton("contrast", "Switch between light and dark", switchTheme));
  document.querySelector("header").append(signOutButton);
  document.documentElement.style.colorScheme = preferences.get("theme") ?? "";
  for (const node of document.querySelectorAll("[data-icon]")) node.prepend(icon(node.dataset.icon));
  guardClicks();
  changed();
}

/** `outage` says why the page is out of touch, if it is. `warnings` are further lines. */
export function drawFrame([tone, words], { outage, warnings = [] }) {
  if (session.state === "locked") [tone, words, outage] = ["warn", "Needs a token", null];
  byId("state").className = `pill ${tone}`;
  setText(byId("state"), words);
  signOutButton.hidden = !session.token;
  const allowed = { chat: may("chat"), read: may("read"), stop: mayStop() };
  for (const [what, is] of Object.entries(allowed)) document.body.classList.toggle(`may-${what}`, is);
  drawGate();

  const banner = (key, text, button, selector = "") => ({
    key,
    stamp: text,
    build: () =>
      h(`div.banner${selector}`, { role: selector === ".bad" ? "alert" : "status" }, h("span", text), button?.()),
  });
  const reconnect = () => h("button", { onclick: hurry }, "Reconnect");
  const dismiss = () => iconButton("cross", "Close this notice", () => report(null));
  const waiting = [...pending]
    .filter(({ slow }) => slow)
    .map((command) => {
      const cancel = () => h("button.acts", { onclick: () => command.control.abort() }, "Cancel");
      const text = `Not confirmed yet, still trying: ${unmasked(command.label)}${command.run ? ` (${command.run})` : ""}`;
      return banner(command, text, cancel, ".pending");
    });
  const banners = [
    outage && banner("outage", outage, reconnect, ".outage"),
    ...warnings.map((text) => banner(text, text)),
    ...waiting,
    problem.message && banner("problem", problem.message, dismiss, ".bad"),
  ];
  reconcile(byId("banners"), banners.filter(Boolean));
}

/** Once up, the prompt stays until a token has been taken, so that a typo can be mended at any moment. */
function drawGate() {
  const { state, refusal } = session;
  const shut = state === "locked" || (state === "trying" && gate.open);
  document.body.classList.toggle("locked", shut);
  setText(byId("gate-problem"), refusal);
  setText(byId("connect"), state === "trying" ? "Connecting…" : "Connect");
  if (shut && !gate.open) gate.showModal();
  if (!shut && gate.open) {
    gate.close();
    focusHome();
  }
}

/** Have a screen reader say something. */
export function announce(text) {
  const announcer = byId("announcer");
  const line = announcer.appendChild(h("p", text));
  if (announcer.children.length > MAX_ANNOUNCED) announcer.firstChild.remove();
  setTimeout(() => line.remove(), ANNOUNCED_MS);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  // Switching back returns to following the system.
  const other = (document.documentElement.style.colorScheme || system) === "dark" ? "light" : "dark";
  document.documentElement.style.colorScheme = other === system ? "" : other;
  preferences.set("theme", document.documentElement.style.colorScheme);
}

byId("gate-form").onsubmit = (event) => {
  event.preventDefault();
  signIn(byId("token").value);
  byId("token").value = "";
  byId("token").focus();
};
gate.oncancel = (event) => event.preventDefault();
gate.onclose = () => session.state === "locked" && gate.showModal();
