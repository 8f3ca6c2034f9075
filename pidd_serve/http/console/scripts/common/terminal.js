// A command's output as a terminal would show it: in colour, and with a progress bar's last state alone.

import { h } from "./dom.js";
import { unmasked } from "./values.js";

// A control sequence, a window title or link, any other escape, or a move within the line. One may be cut off.
const CONTROL = /\x1b\[([0-?]*)[ -/]*([@-~]|$)|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?|\r?\n|[\r\x08]/g;
const COLOURS = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];
// Tens of thousands of elements take seconds to lay out. Past this many, output has no colour.
const MAX_SPANS = 3000;

export function terminalText(text) {
  if (!/[\x1b\r\x08]/.test(text)) return unmasked(text);
  const screen = new Screen();
  let done = 0;
  for (const match of text.matchAll(CONTROL)) {
    screen.write(text.slice(done, match.index));
    done = match.index + match[0].length;
    screen.obey(...match);
  }
  screen.write(text.slice(done));
  return screen.finish();
}

class Screen {
  runs = []; // What the finished lines hold, as `[look, text]`.
  cells = []; // The line that can still be written over, as `[look, character]`.
  column = 0;
  colour = "";
  bold = false;

  write(text) {
    const look = (this.colour && `.ansi-${this.colour}`) + (this.bold ? ".ansi-bold" : "");
    for (const char of text) this.cells[this.column++] = [look, char];
  }

  obey(control, parameters, command) {
    if (control.endsWith("\n")) this.endLine("\n");
    else if (control === "\r") this.column = 0;
    else if (control === "\b") this.column = Math.max(this.column - 1, 0);
    else if (command === "m") this.setLook(parameters.split(";").map((part) => parseInt(part) || 0));
    else if (command === "G") this.column = Math.min(Math.max(parameters - 1, 0) || 0, this.cells.length);
    else if (command === "K" && Number(parameters)) this.cells = Array(this.column).fill(["", " "]);
    else if (command === "K") this.cells.length = this.column;
  }

  /** Backgrounds and exact shades are left out, since they could make text unreadable on this page. */
  setLook(codes) {
    while (codes.length) {
      const code = codes.shift();
      if (code === 0 || code === 22 || code === 1) this.bold = code === 1;
      if (code === 0 || code === 39) this.colour = "";
      if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) this.colour = COLOURS[code % 10];
      if (code !== 38 && code !== 48) continue;
      const [mode, shade] = codes.splice(0, codes[0] === 5 ? 2 : 4);
      if (code === 38) this.colour = mode === 5 && shade < 16 ? COLOURS[shade % 8] : "";
    }
  }

  endLine(ending) {
    for (const [look, char] of [...this.cells, ["", ending]]) {
      const last = this.runs.at(-1);
      if (last && (last[0] === look || this.runs.length > MAX_SPANS)) last[1] += char;
      else this.runs.push([this.runs.length < MAX_SPANS ? look : "", char]);
    }
    [this.cells, this.column] = [[], 0];
  }

  finish() {
    this.endLine("");
    const nodes = this.runs.map(([look, text]) => (look ? h(`span${look}`, unmasked(text)) : unmasked(text)));
    return h("span", nodes);
  }
}
