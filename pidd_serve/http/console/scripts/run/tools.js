// A tool call, with its arguments and its output.

import { h, icon, reconcile, setText } from "../common/dom.js";
import { terminalText } from "../common/terminal.js";
import { fields, unmasked } from "../common/values.js";
import { excerpt } from "../common/wording.js";
import { verbatim } from "./messages.js";

const CALL_STATES = new Map([
  ["running", ["spinner", "running"]],
  ["waiting", ["pause", "waiting"]],
  ["done", ["check", ""]],
  ["failed", ["alert", "failed"]],
  ["denied", ["shield", "denied"]],
  ["interrupted", ["alert", "cut, outcome unknown"]],
  ["stopped", ["stop", "stopped"]],
  ["unfinished", ["cross", "did not finish"]],
]);

/** The item for a call: `{key, name, args?, result?, live?}`, in one of CALL_STATES. */
export function toolItem({ key, name, args, result, live }, state) {
  if (!CALL_STATES.has(state)) state = "failed";
  const [iconName, words] = CALL_STATES.get(state);
  const build = () => {
    const label = [h("b", unmasked(excerpt(name))), h("span.hint", args !== undefined && unmasked(excerpt(args)))];
    const summary = h("summary", h("span.mark"), label, h("span.state"), icon("chevron"));
    return h("details.tool", summary, h("div.body"));
  };
  const output = result?.content ?? live?.output;
  const update = (node) => {
    node.dataset.state = state;
    reconcile(node.querySelector(".mark"), [{ key: state, build: () => icon(iconName) }]);
    setText(node.querySelector(".state"), words);
    const section = (selector, body) => h(selector, { tabIndex: 0 }, body); // It scrolls, by keyboard too.
    const parts = [
      args !== undefined && { key: "arguments", build: () => section("section", fields(args)) },
      output && {
        key: "output",
        stamp: output,
        build: () => section("section.output", verbatim("pre", output, terminalText)),
      },
    ];
    node.ontoggle = () => reconcile(node.lastChild, parts.filter(Boolean));
    if (node.open) node.ontoggle();
  };
  return { key, build, update };
}
