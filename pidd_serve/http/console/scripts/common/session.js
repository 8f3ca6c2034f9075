// The token, and what it allows. A session lasts until the token is changed or refused, and takes its requests with it.

import { changed, until } from "./changes.js";
import { forgetAll, hostStorage, tabStorage } from "./storage.js";

// Proxies refuse a longer header, in ways that cannot be told from a server that is down.
const MAX_TOKEN_CHARS = 8000;

export const session = {
  state: "trying", // Then "open" once the server has taken it, or "locked" until a person gives a token.
  token: null,
  claims: null, // Those of a scoped token.
  refusal: "",
  ended: new AbortController(),
};

/** The server checks the signature. The page reads the claims only to leave out what would be refused. */
function claimsOf(token) {
  try {
    const base64 = token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/");
    const claims = JSON.parse(new TextDecoder().decode(Uint8Array.from(atob(base64), (char) => char.charCodeAt(0))));
    return typeof claims.scope === "string" ? claims : null;
  } catch {
    return null;
  }
}

export function may(scope) {
  const scopes = session.claims?.scope.split(/\s+/);
  return !scopes || scopes.includes(scope) || (scope === "read" && scopes.includes("approve"));
}

export const mayStop = () => may("chat") || may("approve");
export const isForEveryRun = () => (session.claims?.run ?? "*") === "*";
export const subject = () => session.claims?.sub ?? null;
export const whenUnlocked = () => until(() => session.state !== "locked");

function begin(state, token, refusal = "") {
  const { ended } = session;
  Object.assign(session, { state, token, claims: claimsOf(token), refusal, ended: new AbortController() });
  ended.abort();
  changed();
}

export function signIn(given) {
  const token = given.trim().replace(/^Bearer\s+/i, "");
  if (token.length > MAX_TOKEN_CHARS) lock("That is too long to be a token.");
  else if (!/^[!-~]+$/.test(token)) lock("A token is printable ASCII, without spaces.");
  else begin("trying", token);
}

/** The server has taken the token. One for every run is kept for the host's other pages too. */
export function admit() {
  if (session.state === "open") return;
  session.state = "open";
  tabStorage.set("token", null);
  (isForEveryRun() ? hostStorage : tabStorage).set("token", session.token);
  changed();
}

/** An earlier token goes too, or a reload would open a page that looked signed out. */
export function lock(refusal) {
  for (const kept of [tabStorage, hostStorage]) kept.set("token", null);
  begin("locked", null, refusal);
}

/** Leave nothing behind for the next person at this browser. */
export function signOut() {
  lock("");
  forgetAll();
  location.reload();
}

/** A link may bring a token after its `#`, which no server or proxy is sent. */
function takeTokenFromLink() {
  // A "+" is part of many a token in base64, and no token has a space.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  signIn(token);
}

const storedToken = () => tabStorage.get("token") ?? hostStorage.get("token");

/** Back may bring a page out of the browser's cache, with a token in its memory that was signed out on another. */
function dropStaleToken({ persisted }) {
  if (!persisted || storedToken() === session.token) return;
  begin("locked", null);
  location.reload();
}

begin("trying", storedToken());
takeTokenFromLink();
addEventListener("hashchange", takeTokenFromLink);
addEventListener("pageshow", dropStaleToken);
