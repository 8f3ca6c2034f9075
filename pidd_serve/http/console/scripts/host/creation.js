// Makes a new run, and goes to its page.

import { byId, setText } from "../common/dom.js";
import { isCalledOff, request } from "../common/requests.js";
import { insist, newestOnly } from "../common/retries.js";
import { session } from "../common/session.js";
import { runPath } from "./board.js";

const creation = byId("creation");
const nextCreation = newestOnly();

const sayProblem = (text) => setText(byId("creation-problem"), text);

async function createRun(event) {
  event.preventDefault();
  const path = runPath(byId("name").value);
  const put = (signal) => request(path.slice(0, -1), { method: "PUT", body: {}, signal });
  const onRetry = (error) => sayProblem(`${error.message} Trying again…`);
  try {
    // Only the root token may PUT. With any other, the first message creates the run.
    if (!session.claims) await insist(put, { signal: nextCreation(), onRetry });
    creation.close();
    location.assign(path);
  } catch (error) {
    if (!isCalledOff(error)) sayProblem(error.message);
  }
}

export function setUpCreation() {
  byId("new-run").onclick = () => {
    sayProblem("");
    byId("name").value = "";
    creation.showModal();
  };
  byId("creation-form").onsubmit = createRun;
  byId("cancel-creation").onclick = () => creation.close();
  creation.onclose = nextCreation;
}
