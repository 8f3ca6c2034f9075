"""The tools `read`, `write`, `edit` and `ls`. They run on a step's thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from typing import Final

from pidd_serve.access.secrets import MASK
from pidd_serve.harnesses.attachments import image_type
from pidd_serve.harnesses.model import images, saving
from pidd_serve.harnesses.model.autorun import runs_by_itself
from pidd_serve.harnesses.model.confine import inside, load
from pidd_serve.harnesses.model.file_text import BOM, decoded, edited, unmasked
from pidd_serve.harnesses.model.limits import MAX_FILE_BYTES, MAX_OUTPUT_CHARS
from pidd_serve.harnesses.model.text import clip
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec, built_in
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.wire import Content
from pidd_serve.run.work_files import DIRECTORY, Entry, resolved

_PATH: Final = "The path, relative to the working directory."
# Sub-agents that work side by side may change one file, each from a thread and a toolbox of its own.
_one_change_at_a_time: Final = threading.Lock()


class FileTools:
    def __init__(self, server_files: Sequence[str] = ()) -> None:
        """`server_files` are those that the agent's MCP servers start from. Changing one needs approval."""
        self._server_files = server_files

    def specs(self) -> list[ToolSpec]:
        read = built_in(
            "read",
            f"Read a UTF-8 text file or an image. A long file comes in pages. A secret is shown as {MASK}.",
            "step",
            self.read,
            {"path": _PATH},
            {"offset": ("integer", "The character to start at, as the previous page gave it.")},
        )
        write = built_in(
            "write",
            "Create or replace a file, and the directories above it.",
            "effect",
            self.write,
            {"path": _PATH, "content": "The whole text of the file."},
        )
        old_text = "The exact text to replace. It must occur once."
        edit = built_in(
            "edit",
            "Replace one piece of text in a file.",
            "effect",
            self.edit,
            {"path": _PATH, "old_text": old_text, "new_text": "What replaces it."},
        )
        listing = "List a directory. The working directory, by default."
        ls = built_in("ls", listing, "step", self.ls, {}, {"path": ("string", _PATH)})
        return [read, write._replace(guarded=self.guarded), edit._replace(guarded=self.guarded), ls]

    def guarded(self, call: ToolCall) -> bool:
        work = call.t.run.work
        try:
            path = resolved(work, call.arguments["path"])
        except (OSError, ValueError):  # The call will be refused for it.
            return False
        return path is not None and runs_by_itself(work, path, self._server_files, call.arguments["path"])

    def read(self, call: ToolCall) -> Content:
        with inside(call.t.run.work, call.arguments["path"]) as entry:
            data = load(entry)
        if type_ := image_type(data):
            return [images.result_block(data, type_)]
        # Masked whole, so that no key is split between two pages.
        text: str = call.secrets.mask(decoded(data, entry.shown).removeprefix(BOM))
        start = max(call.arguments.get("offset") or 0, 0)
        page = text[start : start + MAX_OUTPUT_CHARS]
        if start + len(page) >= len(text):
            return page
        page = page[: page.rfind("\n", len(page) // 2) + 1] or page
        return f"{page}\n[The file has {len(text):,} characters. Read on with offset {start + len(page)}.]"

    def write(self, call: ToolCall) -> str:
        content: str = well_formed(call.arguments["content"])

        def change(entry: Entry, old: os.stat_result | None) -> str:
            if old is None:
                return content
            # What `read` hides of a file stays in it: its secrets, and its byte order mark.
            text = load(entry).decode(errors="replace") if old.st_size <= MAX_FILE_BYTES else ""
            new = unmasked(content, text.removeprefix(BOM), call.secrets, entry.shown)
            return BOM + new.removeprefix(BOM) if text.startswith(BOM) else new

        text, note = self._change(call, change, make_parents=True)
        if MASK in text:
            note += f" It holds {MASK} as plain text, in place of any secret that this stood for."
        return f"Wrote {len(text.encode()):,} bytes to {call.arguments['path']}.{note}"

    def edit(self, call: ToolCall) -> str:
        old, new = well_formed(call.arguments["old_text"]), well_formed(call.arguments["new_text"])
        if not old:
            raise ToolError("old_text is empty. Give the text to replace, or use write.")

        def change(entry: Entry, _: object) -> str:
            return edited(decoded(load(entry), entry.shown), old, new, call.secrets, entry.shown)

        _, note = self._change(call, change)
        return f"Edited {call.arguments['path']}.{note}"

    def ls(self, call: ToolCall) -> str:
        with inside(call.t.run.work, call.arguments.get("path") or ".") as entry:
            listed = os.open(entry.name, DIRECTORY, dir_fd=entry.directory)
            try:
                with os.scandir(listed) as found:
                    names = sorted(each.name + "/" * each.is_dir(follow_symlinks=False) for each in found)
            finally:
                os.close(listed)
        return clip(call.secrets.mask("\n".join(names)), MAX_OUTPUT_CHARS) or "(empty directory)"

    def _change(
        self, call: ToolCall, change: Callable[[Entry, os.stat_result | None], str], *, make_parents: bool = False
    ) -> tuple[str, str]:
        """Returns the file's new text, and a note for the model."""
        work, named = call.t.run.work, call.arguments["path"]
        with _one_change_at_a_time, inside(work, named, make_parents=make_parents) as entry:
            old = saving.existing(entry)
            links = saving.other_names(entry, old)
            # An earlier call of the same reply may have made a link or a repository since `guarded` was asked.
            for path in (entry.path, *links) if call.unapproved else ():
                if runs_by_itself(work, path, self._server_files, named):
                    raise ToolError(
                        f"Nothing was written. {entry.shown} is {str(path)!r}, which another program runs by itself, "
                        "so it needs the user's approval. Call again with that path to ask for it."
                    )
            text = change(entry, old)
            saving.save(entry, text.encode(), old, links)
        outside = old and old.st_nlink > 1 + len(links)
        return text, " Its hard links outside the working directory keep the old content." if outside else ""
