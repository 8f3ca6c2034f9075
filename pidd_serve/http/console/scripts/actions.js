// What a person can do to the run. The stream shows what came of it, so none of these draws a result.

import { insist, request } from "./door.js";
import { reconnect, refreshStatus } from "./connection.js";
import { tabStorage } from "./storage.js";
import { changed, report, run } from "./run.js";

// Sent in order, one at a time. They are kept through a reload with their ids, so each is still taken once.
const unsent = tabStorage.get("unsent") ?? [];

export function send(content, whenBusy) {
  // crypto.randomUUID is missing on a page that comes over plain HTTP from another machine.
  const random = Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0"));
  const body = { requestId: `web-${random.join("")}`, content, whenBusy };
  unsent.push(body);
  tabStorage.set("unsent", unsent);
  run.outbox.push({ ...body });
  report(null);
  if (run.link.state === "released") reconnect();
  if (unsent.length === 1) deliver();
}

export function sendLeftovers() {
  run.outbox = unsent.map((body) => ({ ...body, retrying: true }));
  deliver();
}

async function deliver() {
  while (unsent.length) {
    const body = unsent[0];
    const mark = (fields) => {
      const shown = run.outbox.find((sent) => sent.requestId === body.requestId);
      if (shown) Object.assign(shown, fields);
      changed();
    };
    try {
      await insist("submit", body, () => mark({ retrying: true }));
      // It stays on the page until the stream shows it. After a retry, the stream may be past it already.
      run.outbox = run.outbox.filter((sent) => sent.requestId !== body.requestId || !sent.retrying);
      mark({ taken: true });
    } catch (error) {
      mark({ refusal: error.message });
    }
    unsent.shift();
    tabStorage.set("unsent", unsent);
  }
}

/** Take a message that was refused off the page. */
export function discard(sent) {
  run.outbox = run.outbox.filter((other) => other !== sent);
  changed();
}

/** Stop the running turn and leave the queue. A plain hook cannot be told which turn, and says so with a 409. */
export function stopTurn() {
  const requestId = run.status?.turn?.requestId;
  const orAll = (error) => (error.status === 409 ? request("abort", {}) : Promise.reject(error));
  return attempt(request("abort", requestId ? { requestId } : {}).catch(orAll));
}

// An abort or a resume that is repeated later could hit other work, so only an answer is retried.
export const stopAll = () => attempt(request("abort", {}));
export const withdraw = (requestId) => attempt(request("abort", { requestId }));
export const resume = (requestId) => attempt(request("resume", { requestId }));
export const answerAsk = (id, answer) => attempt(insist("answer", { id, answer }));

/** Returns whether it worked, and tells the person if not. */
async function attempt(work) {
  report(null);
  if (run.link.state === "released") reconnect();
  try {
    await work;
    return true;
  } catch (error) {
    report(error);
    return false;
  } finally {
    refreshStatus();
  }
}
