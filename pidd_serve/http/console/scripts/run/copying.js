// A button that copies a text exactly.

import { icon, iconButton } from "../common/dom.js";
import { announce } from "../common/frame.js";

const COPIED_MS = 1500;

/** The older way, since `navigator.clipboard` is missing over plain HTTP from another machine. */
function copyText(text) {
  const give = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", give);
  const worked = document.execCommand("copy");
  document.removeEventListener("copy", give);
  return worked || navigator.clipboard.writeText(text);
}

export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    await copyText(text);
    announce("Copied");
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), COPIED_MS);
  });
  return button;
}
