// The list of runs, with its filters.

import { byId, h, reconcile, setText } from "../common/dom.js";
import { counted, size, when } from "../common/wording.js";
import { board, runPath, want, wanted } from "./board.js";

const TYPING_MS = 150;
const RUN_STATES = new Map([
  ["", ["quiet", "All"]],
  ["broken", ["bad", "Broken"]],
  ["held", ["warn", "Held"]],
  ["asking", ["warn", "Asking"]],
  ["working", ["active", "Working"]],
  ["sleeping", ["instance", "Sleeping"]],
  ["failed", ["bad", "Failed"]],
  ["idle", ["quiet", "Idle"]],
]);

let typingTimer;

export function drawRuns() {
  const counts = board.counts?.runs ?? {};
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const chips = [...RUN_STATES].map(([state, [tone, label]]) => ({
    key: state,
    build: () => h(`button.${tone}`, { onclick: () => want({ state, cursors: [""] }) }, label, " ", h("span.count")),
    update(chip) {
      chip.ariaPressed = state === wanted.state;
      chip.classList.toggle("none", !(counts[state] ?? total));
      setText(chip.lastChild, (counts[state] ?? total).toLocaleString());
    },
  }));
  reconcile(byId("states"), chips);
  reconcile(
    byId("run-rows"),
    board.runs.map((run) => ({ key: run.name, build: () => runRow(run), update: (row) => fillRow(row, run) })),
  );
  byId("run-table").hidden = !board.runs.length;
  byId("no-runs").hidden = !board.counts || board.runs.length > 0;
  setText(byId("no-runs"), total ? "No run fits this filter." : "There are no runs yet.");
  byId("previous-runs").hidden = wanted.cursors.length === 1;
  byId("next-runs").hidden = !board.next;
}

function runRow({ name }) {
  const cells = [h("td"), h("td.wide.aside"), h("td.aside"), h("td.wide.right.aside")];
  return h("tr", h("th", { scope: "row" }, h("a", { href: runPath(name) }, name)), cells);
}

/** The link stays as it is, so that it keeps the focus and a click that has begun. */
function fillRow({ cells }, run) {
  const [tone, label] = RUN_STATES.get(run.state);
  const build = () => h("div", h(`span.pill.${tone}`, label), run.message && h("p.aside", run.message));
  reconcile(cells[1], [{ key: `${run.state} ${run.message}`, build }]);
  const waiting = [
    run.asks && counted(run.asks, "ask"),
    run.held && `${run.held} held`,
    run.queued && `${run.queued.toLocaleString()} queued`,
    run.state === "sleeping" && run.wakeAt && `until ${when(run.wakeAt)}`,
  ];
  setText(cells[2], waiting.filter(Boolean).join(" · "));
  setText(cells[3], run.updatedAt ? when(run.updatedAt) : "");
  setText(cells[4], size(run.bytes ?? 0));
}

function turnPage(cursors) {
  board.next = null; // A second click must not ask for the same page as a further one.
  want({ cursors });
  byId("runs").scrollTop = 0;
}

if (!RUN_STATES.has(wanted.state)) wanted.state = "";
byId("filter").value = wanted.q;
byId("filter").oninput = ({ target }) => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => want({ q: target.value.trim(), cursors: [""] }), TYPING_MS);
};
byId("next-runs").onclick = () => board.next && turnPage([...wanted.cursors, board.next]);
byId("previous-runs").onclick = () => wanted.cursors.length > 1 && turnPage(wanted.cursors.slice(0, -1));
