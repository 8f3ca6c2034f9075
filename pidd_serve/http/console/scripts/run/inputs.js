// What a request said, even if its entry is older than those that are loaded.

import { changed } from "../common/changes.js";
import { read } from "../common/retries.js";
import { newestAbout, run } from "./state.js";

// One at a time, since a browser has six connections to a server, and a Stop must still find one.
let recalling = Promise.resolve();

/** The data of its `door.input`. If that is not at hand it is fetched, once, and the page is drawn again. */
export function inputOf(requestId) {
  const { recalled } = run;
  const loaded = newestAbout("door.input", requestId)?.data;
  if (loaded || recalled.has(requestId)) return loaded ?? recalled.get(requestId);
  recalled.set(requestId, undefined);
  recalling = recalling.then(async () => {
    if (recalled !== run.recalled) return; // The page has another run or token by now.
    const page = await read(`entries?${new URLSearchParams({ input: requestId })}`).catch(() => null);
    recalled.set(requestId, page?.entries[0]?.data);
    changed();
  });
}
