// Every request of the page: each has the token, a time-out, and ends with its session.

import { lock, session } from "./session.js";
import { BASE_PATH } from "./storage.js";

// A request may wait 10 s for its run to open. Silence past that means that the network has swallowed it.
const REPLY_MS = 12_000;
// A stream is pinged every 15 s. Three missed pings mean a connection that died silently.
const STREAM_SILENCE_MS = 45_000;
// fetch does not tell how much of a body has left, so the time-out allows for a line this slow.
const SLOWEST_CHARS_PER_MS = 8;
// After an upload's last byte the file is synced, and a proxy may have yet to pass it on.
const UPLOAD_SILENCE_MS = 30_000;

/** `status` is 0 when no reply came. `code` is missing when the reply was a proxy's. */
export class RequestError extends Error {
  constructor(status, body) {
    super(body?.message ?? (status ? `The server answered with status ${status}.` : "The server cannot be reached."));
    this.status = status;
    this.code = body?.error;
  }

  get passing() {
    return [0, 408, 503].includes(this.status) || (!this.code && (this.status >= 500 || this.status === 429));
  }
}

/** A number that a double cannot hold, an account's id say, keeps its digits on screen and in an answer. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value) ? JSON.rawJSON(context.source) : value,
  );
}

export function jsonOrNull(text) {
  try {
    return parseJson(text);
  } catch {
    return null;
  }
}

/** What the two ways to make a request share. Its signal fires when it is called off, or has been silent too long. */
class Exchange {
  #own = new AbortController();
  #timer;

  constructor(route, { headers, signal }) {
    this.url = location.origin + BASE_PATH + route;
    this.headers = { ...headers, ...(session.token && { Authorization: `Bearer ${session.token}` }) };
    this.calledOff = AbortSignal.any([session.ended.signal, signal].filter(Boolean));
    this.signal = AbortSignal.any([this.calledOff, this.#own.signal]);
  }

  allow(ms) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.end(), ms);
  }

  end() {
    clearTimeout(this.#timer);
    this.#own.abort();
  }

  failure(status = 0, text = "") {
    if (this.calledOff.aborted) return this.calledOff.reason;
    const body = jsonOrNull(text);
    if (status !== 401 && status !== 431) return new RequestError(status, body);
    if (session.claims?.exp * 1000 <= Date.now()) lock("Your access has expired. Ask for a new link or token.");
    else lock(session.token ? "That token was refused." : "");
    return this.calledOff.reason;
  }
}

export const isCalledOff = (error) => error?.name === "AbortError";

/** The bytes of a reply, as they come. With a `body` it is a POST, unless `method` says otherwise. */
export async function* chunksOf(route, { body, method, onHeaders, silenceMs = REPLY_MS, ...options } = {}) {
  const exchange = new Exchange(route, options);
  const { url, headers, signal } = exchange;
  const fail = () => Promise.reject(exchange.failure());
  if (body) [body, method, headers["Content-Type"]] = [JSON.stringify(body), method ?? "POST", "application/json"];
  exchange.allow(REPLY_MS + (body?.length ?? 0) / SLOWEST_CHARS_PER_MS);
  try {
    const response = await fetch(url, { cache: "no-store", method, headers, body, signal }).catch(fail);
    if (!response.ok) throw exchange.failure(response.status, await response.text().catch(() => ""));
    onHeaders?.(response.headers);
    const reader = response.body.getReader();
    for (let chunk; !(chunk = await reader.read().catch(fail)).done;) {
      exchange.allow(silenceMs);
      yield chunk.value;
    }
  } finally {
    exchange.end();
  }
}

async function* textOfReply(route, options) {
  const decoder = new TextDecoder();
  for await (const chunk of chunksOf(route, options)) yield decoder.decode(chunk, { stream: true });
}

export async function request(route, options) {
  let text = "";
  for await (const piece of textOfReply(route, options)) text += piece;
  // A hotel's sign-in page, say, is no answer.
  return jsonOrNull(text) ?? Promise.reject(new RequestError(0));
}

/** The lines of an event stream, as `[field, value]`. EventSource is of no use here, since it cannot send a token. */
export async function* streamFields(route, options) {
  let partial = "";
  for await (const piece of textOfReply(route, { ...options, silenceMs: STREAM_SILENCE_MS })) {
    const lines = piece.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    for (const line of lines) {
      const colon = line.indexOf(":");
      if (colon > 0) yield [line.slice(0, colon), line.slice(colon + 1).trim()];
    }
  }
}

/** PUT a file. Only XMLHttpRequest tells how much has been sent. */
export function upload(route, file, { onProgress, ...options }) {
  const exchange = new Exchange(route, options);
  const sending = new XMLHttpRequest();
  return new Promise((resolve, reject) => {
    exchange.signal.throwIfAborted();
    sending.open("PUT", exchange.url);
    for (const [name, value] of Object.entries(exchange.headers)) sending.setRequestHeader(name, value);
    sending.upload.onprogress = ({ loaded }) => {
      exchange.allow(UPLOAD_SILENCE_MS);
      onProgress(loaded);
    };
    sending.onloadend = () => {
      const { status, responseText } = sending;
      const reply = status === 200 && jsonOrNull(responseText);
      reply ? resolve(reply) : reject(exchange.failure(status === 200 ? 0 : status, responseText));
    };
    exchange.signal.onabort = () => sending.abort();
    exchange.allow(UPLOAD_SILENCE_MS);
    sending.send(file);
  }).finally(() => exchange.end());
}
