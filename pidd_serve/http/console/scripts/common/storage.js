// What the browser keeps through a reload. Runs behind one proxy share an origin, so each key has a path in it.

export const BASE_PATH = location.pathname.replace(/\/?$/, "/").replaceAll("%40", "@");
export const isHosted = document.body.dataset.place === "hosted";
const HOME_PATH = isHosted ? BASE_PATH.replace(/runs\/[^/]+\/$/, "") : BASE_PATH;

// A browser may refuse storage, or have no room. The console then works as well, until the next reload.
function storage(area, scope) {
  const prefix = `pidd:${scope} `;
  const orNothing = (use) => {
    try {
      return use(window[area]);
    } catch {
      return null;
    }
  };
  return {
    get: (name) => orNothing((kept) => JSON.parse(kept.getItem(prefix + name))),
    /** An empty value removes it. */
    set(name, value) {
      orNothing((kept) => kept.removeItem(prefix + name));
      if (value || value === false) orNothing((kept) => kept.setItem(prefix + name, JSON.stringify(value)));
    },
    names() {
      const keys = orNothing(Object.keys) ?? [];
      return keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length));
    },
  };
}

export const tabStorage = storage("sessionStorage", BASE_PATH);
/** Shared by a host's page and those of its runs. */
export const hostStorage = storage("sessionStorage", HOME_PATH);
/** It outlasts the tab. */
export const lastingStorage = storage("localStorage", BASE_PATH);
export const preferences = storage("localStorage", "");

/** Forget all but the preferences, and under a host that of its other runs too. */
export function forgetAll() {
  try {
    for (const kept of [sessionStorage, localStorage]) {
      for (const key of Object.keys(kept)) if (key.startsWith(`pidd:${HOME_PATH}`)) kept.removeItem(key);
    }
  } catch {}
}

// crypto.randomUUID is missing on a page that comes over plain HTTP from another machine.
export function randomId(bytes) {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join(
    "",
  );
}
