// The door's routes: the token, errors, retries, and server-sent events over fetch.

import { BASE_PATH, tabStorage } from "./storage.js";

const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 5000;

let token = tabStorage.get("token");

export const hasToken = () => Boolean(token);

export function useToken(value) {
  token = value;
  tabStorage.set("token", value);
}

/** `status` is 0 when no reply came. `code` is missing when the reply was a proxy's. */
export class DoorError extends Error {
  constructor(status, body) {
    super(body?.message ?? (status ? `The server answered with status ${status}.` : "The run cannot be reached."));
    this.status = status;
    this.code = body?.error;
  }

  get passing() {
    return this.status === 0 || this.status === 503 || (!this.code && this.status >= 500);
  }
}

/** A number that a double cannot hold, an account's id say, keeps its digits on screen and in an answer. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value) ? JSON.rawJSON(context.source) : value,
  );
}

const unreachable = () => Promise.reject(new DoorError(0));

async function fetchRoute(route, { headers, ...options }) {
  headers = { ...headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const url = location.origin + BASE_PATH + route;
  const response = await fetch(url, { cache: "no-store", headers, ...options }).catch(unreachable);
  if (!response.ok) throw new DoorError(response.status, await response.json().catch(() => null));
  return response;
}

/** A GET, or with a body a POST. */
export async function request(route, body) {
  const post = body && { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return parseJson(await (await fetchRoute(route, post ?? {})).text().catch(unreachable));
}

/** Post the same body until an instance answers. Only for what is safe to say twice. */
export async function insist(route, body, onRetry) {
  for (let failures = 0; ; failures++) {
    await whenVisible();
    try {
      return await request(route, body);
    } catch (error) {
      if (!error.passing && error.status !== 401) throw error;
      onRetry?.();
    }
    await backOff(failures);
  }
}

export function backOff(failures) {
  return new Promise((resolve) => setTimeout(resolve, Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS)));
}

/** Any request would wake a parked run, so a hidden tab makes none. */
export async function whenVisible() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

/** The lines of an event stream, as `[field, value]`. EventSource is of no use here, since it cannot send a token. */
export async function* streamFields(route, headers, signal, onBytes) {
  const response = await fetchRoute(route, { headers, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk; !(chunk = await reader.read().catch(unreachable)).done;) {
    onBytes();
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) {
      const colon = line.indexOf(":");
      if (colon > 0) yield [line.slice(0, colon), line.slice(colon + 1).trim()];
    }
  }
}
