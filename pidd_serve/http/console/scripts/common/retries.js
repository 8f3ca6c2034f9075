// The one way in which anything is tried again.

import { until } from "./changes.js";
import { request } from "./requests.js";
import { session } from "./session.js";

const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 5000;

let hurried = new AbortController();

/** End every wait for a next try, since there is reason to think that it would work now. */
export function hurry() {
  hurried.abort();
  hurried = new AbortController();
}

/** Wait this long, or with no time until something hurries the page or its session ends. */
export function pause(ms) {
  const cut = AbortSignal.any([hurried.signal, session.ended.signal]);
  return new Promise((resolve) => {
    const timer = ms && setTimeout(resolve, ms);
    cut.onabort = () => resolve(clearTimeout(timer));
  });
}

export const backOff = (failures) => pause(Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS));

/** Call `attempt(signal, failures)` until the server gives a verdict. It ends with `signal`, and with the session. */
export async function insist(attempt, { signal, onRetry } = {}) {
  signal = AbortSignal.any([session.ended.signal, signal].filter(Boolean));
  for (let failures = 0; ; failures++) {
    signal.throwIfAborted();
    try {
      return await attempt(signal, failures);
    } catch (error) {
      if (!error.passing) throw error;
      onRetry?.(error);
    }
    await backOff(failures);
  }
}

/** Get a route's JSON. Any request could wake a parked run, so a hidden tab waits. */
export function read(route, options) {
  return insist(async (signal) => {
    await until(() => !document.hidden, signal);
    return request(route, { ...options, signal });
  }, options);
}

/** Gives a function whose every call gives a new signal, and aborts the one before. */
export function newestOnly() {
  let current;
  return () => {
    current?.abort();
    current = new AbortController();
    return current.signal;
  };
}

addEventListener("online", hurry);
