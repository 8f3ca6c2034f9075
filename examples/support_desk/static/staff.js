const [list, notice] = ["ol", "output"].map((tag) => document.querySelector(tag));
const shown = new Set();
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

// A row stays where it is once it is decided, so that another never slides under the pointer.
function addRow({ run, id, question, choices = [] }) {
  const row = list.appendChild(element("li", question));
  for (const answer of choices) {
    row.appendChild(element("button", answer)).onclick = async () => {
      const options = { method: "PUT", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ answer }) };
      const reply = await fetch(`/api/approvals/${run}/${id}`, options).catch(() => null);
      if (!reply || reply.status >= 500) notice.value = "That may not have been saved. Please click again.";
      else row.replaceChildren(`${question} ${reply.ok ? `You said ${answer}.` : (await reply.json()).detail}`);
    };
  }
}

for (;;) {
  try {
    const asks = await (await fetch("/api/approvals")).json();
    for (const ask of asks) {
      if (!shown.has(`${ask.run}/${ask.id}`)) addRow(ask);
      shown.add(`${ask.run}/${ask.id}`);
    }
    notice.value = `${asks.length} waiting`;
  } catch {
    notice.value = "The list cannot be loaded just now.";
  }
  await new Promise((resolve) => setTimeout(resolve, 5000));
}
