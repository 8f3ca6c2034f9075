// The inputs that wait for their turn, above the message box.

import { byId, h, iconButton, reconcile, setText } from "../common/dom.js";
import { mayStop } from "../common/session.js";
import { excerpt, textOf, when } from "../common/wording.js";
import { stopAll, withdraw } from "./actions.js";
import { inputOf } from "./inputs.js";
import { run } from "./state.js";

// A queue may hold 10,000 inputs. Its title counts them all.
const MAX_QUEUE_ROWS = 50;

const rank = ({ whenBusy, at }) => at ?? (whenBusy === "steer" ? 0 : 1);

export function drawQueue() {
  const inputs = [...run.inbox].sort(([, one], [, other]) => rank(one) - rank(other));
  const rows = inputs.slice(0, MAX_QUEUE_ROWS).map(([requestId, input]) => {
    const content = inputOf(requestId)?.content;
    const build = () => queueRow(requestId, input, content === undefined ? requestId : excerpt(textOf(content)));
    return { key: requestId, stamp: `${input.at} ${content === undefined}`, build };
  });
  byId("queue").hidden = !inputs.length;
  setText(byId("queue-title"), `${inputs.length.toLocaleString()} queued`);
  reconcile(byId("queue-list"), rows);
}

function queueRow(requestId, { whenBusy, at }, label) {
  const tag = at ? `at ${when(at)}` : whenBusy === "steer" && "steer";
  const remove = iconButton("cross", `Withdraw ${label}`, () => withdraw(requestId, label));
  remove.classList.add("acts");
  return h("li", tag && h("span.tag", tag), h("span.hint", { dir: "auto" }, label), mayStop() && remove);
}

byId("stop-all").onclick = stopAll;
