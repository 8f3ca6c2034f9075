// Building and updating elements. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const ICONS = {
  alert: "M12 4 2.5 20h19zM12 10v4M12 17v.01",
  ask: "M4 5h16v11H10l-4 4v-4H4z",
  back: "m15 6-6 6 6 6",
  call: "M7 17 17 7M8 7h9v9",
  check: "m5 12.5 4.5 4.5L19 7.5",
  chevron: "m9 6 6 6-6 6",
  clip: "m20 11-8 8a5 5 0 0 1-7-7l8-8a3.3 3.3 0 0 1 4.7 4.7l-8 8a1.6 1.6 0 0 1-2.3-2.3L14.5 7.5",
  clock: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18M12 7v5l3 2",
  code: "m8 7-5 5 5 5M16 7l5 5-5 5",
  contrast: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18v18M12 9l5-3M12 14l8-5M12 19l9-5.5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  cross: "M6 6l12 12M18 6 6 18",
  door: "M6 20v-9a6 6 0 0 1 12 0v9zM14.5 13v1",
  down: "M12 5v14M6 13l6 6 6-6",
  exit: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  folder: "M3 5h7l2 3h9v11H3z",
  lock: "M5 11h14v9H5zM8 11V8a4 4 0 0 1 8 0v3",
  pause: "M9 6v12M15 6v12",
  plus: "M12 5v14M5 12h14",
  retry: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 4v4.5h-4.5",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5 20 20",
  shield: "M12 3 5 6v6c0 4.5 3 7.5 7 9 4-1.5 7-4.5 7-9V6z",
  spinner: "M12 4a8 8 0 1 1-8 8",
  steer: "M5 19v-5a5 5 0 0 1 5-5h9M15 5l4 4-4 4",
  stop: "M7 7h10v10H7z",
  up: "M12 19V5M6 11l6-6 6 6",
};

export const byId = (id) => document.getElementById(id);

/** `h("p.note", {title}, ...children)`. The properties may be left out, and so may any child that is falsy. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `i-${name}`);
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function iconButton(name, label, onclick) {
  return h("button.plain.square", { type: "button", ariaLabel: label, title: label, onclick }, icon(name));
}

/** Enter, unless it confirms an input method's word, or is a touch keyboard's only way to break a line. */
export function isSendKey(event) {
  // Safari has already ended the composition by then, and marks the key with this code.
  const composing = event.isComposing || event.keyCode === 229;
  const breaks = event.shiftKey || (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey);
  return event.key === "Enter" && !composing && !breaks;
}

/** Screen readers announce a live region whenever it is written, even with what it had. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** A `details` whose body is built when it is first opened. */
export function fold(selector, summary, build) {
  const node = h(selector, h("summary", summary, icon("chevron")));
  node.addEventListener("toggle", () => node.append(h("div.body", build())), { once: true });
  return node;
}

const drawn = new WeakMap();

/**
 * Make `parent` show `items`, each `{key, stamp?, build, update?}`. A node is built again only when its stamp changes,
 * and is moved only when it must be, so that focus, selection and half-typed text survive.
 */
export function reconcile(parent, items) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const { key, stamp, build, update } of items) {
    const old = before.get(key);
    const shown = old && old.stamp === stamp ? old : { stamp, node: build() };
    update?.(shown.node);
    after.set(key, shown);
  }
  for (const [key, old] of before) if (after.get(key) !== old) old.node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, after);
}
