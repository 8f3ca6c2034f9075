// What the run is up to, above its timeline: what it waits for, its schedules, the runs that it called, and its cost.

import { changed, changes } from "../common/changes.js";
import { byId, h, reconcile } from "../common/dom.js";
import { newestOnly, read } from "../common/retries.js";
import { unmasked } from "../common/values.js";
import { costOf, dollars, duration, excerpt, numberOf, textOf, when, withReason } from "../common/wording.js";
import { runLink } from "./notices.js";
import { isShown } from "./panels.js";
import { run, watchEntries } from "./state.js";

const ROUNDING = 1e-9;

const nextSchedules = newestOnly();

let schedules = { list: [], wakeAt: null };
let overviewRevision = -1;

export function drawOverview() {
  if (overviewRevision === changes.revision) return;
  overviewRevision = changes.revision;
  if (!run.status) schedules = { list: [], wakeAt: null };
  else if (isShown("timeline") && run.link.state === "live") loadSchedules();
  const sections = {
    "Waiting for": waits(),
    Schedules: schedules.list.map(scheduleRow),
    "Runs called": (run.status?.called ?? []).map((name) => factRow(runLink(name))),
    Cost: costs(),
  };
  const items = Object.entries(sections)
    .filter(([, rows]) => rows.length)
    .map(([title, rows]) => {
      const node = h("section", h("h2", title), h("ul", rows));
      return { key: title, stamp: node.textContent, build: () => node };
    });
  reconcile(byId("overview"), items);
}

/** A run that has a schedule always has a time to wake, and that moves at each tick. */
async function loadSchedules() {
  const wakeAt = run.status.wakeAt ?? null;
  if (wakeAt === schedules.wakeAt) return;
  const own = (schedules = { list: wakeAt ? schedules.list : [], wakeAt });
  if (!wakeAt) return;
  own.list = (await read("schedules", { signal: nextSchedules() }).catch(() => null))?.schedules ?? own.list;
  changed();
}

const factRow = (title, ...details) =>
  h(
    "li",
    h("b", title),
    details.map((detail) => detail && h("p", detail)),
  );

function scheduleRow({ id, content, cron, tz, every, nextAt }) {
  const rhythm = cron ? [h("code", cron), ` ${tz ?? ""}`] : `Every ${duration(numberOf(every) * 1000)}`;
  return factRow(unmasked(id), excerpt(textOf(content)), rhythm, nextAt && `Next: ${when(nextAt)}`);
}

function waits() {
  const signals = run.turn?.signals ?? [];
  const calls = run.status?.calls ?? [];
  return [
    ...signals.map((signal) => factRow(`The signal ${unmasked(excerpt(signal))}`)),
    ...calls.map((call) => factRow(runLink(call.run), call.held && withReason("Its turn is held", call.held.reason))),
  ];
}

const isAllLoaded = () => run.entries[0]?.id <= run.firstId && !run.pruned;

/** Only the built-in agent keeps a total, and only since the release that began to. */
function costs() {
  const priced = run.entries.filter(({ model }) => costOf(model?.[0]));
  const loaded = priced.reduce((sum, { model }) => sum + costOf(model[0]), 0);
  const total = numberOf(run.status?.cost);
  if (total && total >= loaded - ROUNDING) return [factRow(dollars(total), "For all of the run's model calls")];
  if (!loaded) return [];
  return [factRow(dollars(loaded), isAllLoaded() ? "For all replies" : `For the replies since ${when(priced[0].at)}`)];
}

watchEntries(({ kind, data }, isNews) => {
  const isTick = kind === "door.input" && data.requestId.startsWith("tick-");
  if (isNews && (isTick || kind === "door.schedule")) schedules.wakeAt = undefined;
});
