const [list, notice, form] = ["ol", "output", "form"].map((tag) => document.querySelector(tag));
const TROUBLE = "Something went wrong on our side.";
const NOTICES = { waiting: "We are checking this. You can close the page and come back.", held: TROUBLE, failed: TROUBLE };
let access = null;
let lastEntry = 0;

async function checked(request) {
  const reply = await request;
  if (reply.status === 401) access = null; // The token has expired, so the next try gets a new one.
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return reply;
}

// The browser talks to the customer's run directly. The backend only hands out the token.
async function callRun(route, options) {
  access ??= await (await checked(fetch("/api/chat", { method: "PUT" }))).json();
  return checked(fetch(access.url + route, { ...options, headers: { Authorization: `Bearer ${access.token}` } }));
}

function show({ id, kind, data, model: [message] = [] }) {
  lastEntry = id;
  if (kind === "door.turn" && data.state !== "queued") notice.value = NOTICES[data.state] ?? "";
  if (!message) return;
  const { role, content } = message;
  const textContent = Array.isArray(content) ? content.map((block) => block.text ?? "").join("") : content;
  list.append(Object.assign(document.createElement("li"), { className: role, textContent }));
}

// EventSource cannot send a token, so this reads the stream's lines itself.
async function listen() {
  const reader = (await callRun(`/events?after=${lastEntry}`)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data:"))) {
      const data = JSON.parse(line.slice("data:".length));
      (Array.isArray(data) ? data.flatMap((event) => event.entry ?? []) : (data.entries ?? [])).forEach(show);
    }
  }
}

// The id belongs to the text, not to the attempt, so that sending again after an error runs nothing twice.
let requestId;
form.oninput = () => (requestId = crypto.randomUUID());
form.onsubmit = async (event) => {
  event.preventDefault();
  const sent = { requestId, content: form.text.value };
  try {
    await callRun("/submit", { method: "POST", body: JSON.stringify(sent) });
    if (requestId === sent.requestId) form.reset();
  } catch {
    notice.value = "That was not sent. Please send it again.";
  }
};

for (;;) {
  await listen().catch(console.warn);
  await new Promise((resolve) => setTimeout(resolve, 2000));
}
