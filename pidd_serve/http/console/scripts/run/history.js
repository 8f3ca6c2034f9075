// Reads the journal away from its end: earlier pages, the stretch around an entry, and the way back from there.

import { changed } from "../common/changes.js";
import { read } from "../common/retries.js";
import { PAGE_ENTRIES } from "./connection.js";
import { run, shownEntries } from "./state.js";

export async function loadEarlier(limit) {
  const first = shownEntries()[0];
  const { entries, pruned } = await read(`entries?before=${first.id}&limit=${limit}`);
  if (shownEntries()[0] !== first) return;
  run[run.past ? "past" : "entries"] = [...entries, ...shownEntries()];
  if (!entries.length || (entries.length < limit && !pruned)) run.firstId = shownEntries()[0].id;
  run.pruned ||= Boolean(pruned);
  run.pagedIn += entries.length;
  changed();
}

export async function loadLater() {
  const { past } = run;
  const { entries } = await read(`entries?after=${past.at(-1).id}&limit=${PAGE_ENTRIES}`);
  if (run.past === past) showPast([...past, ...entries]);
}

export async function loadAround(id, signal) {
  if (shownEntries().some((entry) => entry.id === id)) return;
  const sides = [`before=${id + 1}`, `after=${id}`];
  const pages = await Promise.all(sides.map((side) => read(`entries?${side}&limit=${PAGE_ENTRIES / 2}`, { signal })));
  const entries = pages.flatMap((page) => page.entries);
  if (entries.length) showPast(entries);
}

/** A stretch that reaches the newest entries joins them. */
function showPast(entries) {
  const joinAt = run.entries[0]?.id ?? Infinity;
  const older = entries.filter(({ id }) => id < joinAt);
  if (older.length === entries.length) {
    run.past = entries;
  } else {
    Object.assign(run, { past: null, entries: [...older, ...run.entries], pagedIn: run.pagedIn + older.length });
  }
  changed();
}
