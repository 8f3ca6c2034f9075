// A person's message, and the blocks that any message may hold.

import { fold, h } from "../common/dom.js";
import { clipped, fields, unmasked } from "../common/values.js";
import { blocksOf, excerpt, textOf } from "../common/wording.js";
import { PICTURE_TYPES, attachment } from "./attachments.js";

export function picture({ mimeType, data }) {
  if (![...PICTURE_TYPES.values()].includes(mimeType)) {
    return h("p.aside", `An image of type ${mimeType}, which is not shown.`);
  }
  return h("img", { src: `data:${mimeType};base64,${data.split(",").at(-1)}`, alt: "An image in the message" });
}

/** `draw` is as for `clipped`. */
export function verbatim(selector, content, draw) {
  return blocksOf(content).map((block) => {
    if (block.type === "file") return attachment(block.path);
    return block.type === "image" ? picture(block) : clipped(selector, textOf([block]), draw);
  });
}

export function userMessage({ content, by, data, requestId }, note, look = "") {
  const given = data !== undefined && h("div.subject", fields(data));
  const bubble = h("div.bubble", { dir: "auto" }, verbatim("p", content), given);
  const sender = by ? unmasked(excerpt(by)) : requestId?.startsWith("tick-") && "A schedule";
  const aside = (sender || note) && h("div.aside", sender, sender && note && " · ", note);
  return h(`article.user${look}`, { ariaLabel: "User" }, bubble, aside);
}

export function internalMessage({ content }) {
  const summary = [h("span", "Told to the model"), h("span.hint", excerpt(textOf(content)))];
  return fold("details.thinking", summary, () => verbatim("pre", content));
}
