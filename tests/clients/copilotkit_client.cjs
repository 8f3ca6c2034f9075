// Holds a conversation through the real CopilotKit, which asks for suggestions after each answer.
const assert = require("node:assert/strict");
const { HttpAgent } = require("@ag-ui/client");
const { CopilotKitCore } = require("@copilotkit/core");

const threads = [];
const agent = new HttpAgent({
  url: process.argv[2],
  fetch: (url, request) => (threads.push(JSON.parse(request.body).threadId), fetch(url, request)),
});
const core = new CopilotKitCore({
  agents__unsafe_dev_only: { default: agent },
  suggestionsConfig: [{ instructions: "Suggest follow-up questions." }],
});

async function main() {
  for (const content of ["one", "two"]) {
    const suggested = new Promise((resolve) => core.subscribe({ onSuggestionsFinishedLoading: resolve }));
    agent.addMessage({ id: content, role: "user", content });
    await core.runAgent({ agent });
    await suggested;
  }
  assert.deepEqual(threads.map((id) => id === agent.threadId), [true, false, true, false]);
  assert.deepEqual(agent.messages.map((message) => message.content), ["one", "one", "two", "two"]);
}

process.exitCode = 1; // In case a promise never settles.
main().then(() => process.exit(0));
