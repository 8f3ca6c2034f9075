// What the tab keeps through a reload. Runs behind one proxy share an origin, so each key has the run's path in it.

export const BASE_PATH = location.pathname.replace(/\/?$/, "/");

// A browser may refuse storage, or have no room. The console then works as well, until the next reload.
function storage(area, scope) {
  return {
    get(name) {
      try {
        return JSON.parse(window[area].getItem(`pidd:${scope}${name}`));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        window[area].removeItem(`pidd:${scope}${name}`);
        window[area].setItem(`pidd:${scope}${name}`, JSON.stringify(value));
      } catch {}
    },
  };
}

export const tabStorage = storage("sessionStorage", BASE_PATH);
export const preferences = storage("localStorage", "");
