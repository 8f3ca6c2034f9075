"""What the model is shown of the journal: a summary, the messages since, and last of all the running turn. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pidd_serve.harnesses.model.exchange import NATIVE, weight
from pidd_serve.harnesses.model.limits import LEFT_OUT_CHARS, MAX_VIEW_MESSAGES
from pidd_serve.harnesses.model.repair import repaired, user_message
from pidd_serve.harnesses.model.text import clip
from pidd_serve.protocol.wire import Content, Json, blocks_of, text_of


class Memory(NamedTuple):
    """How the view departs from the journal. It is stored with the run."""

    summary: str = ""
    upto: int = 0  # The summary stands for the entries up to this one.
    plain_upto: int = 0  # These go without images and signatures, one of which a provider refused.
    left_out: Sequence[int] = ()  # Inputs that fit no context.


@dataclass
class Own:
    """What the running turn has put in the journal."""

    inputs: list[Content]  # Its input, then the steers that it has read.
    entries: set[int] = field(default_factory=set)


class View:
    def __init__(self, memory: Memory, entries: Sequence[Json], own: Own) -> None:
        """`entries` are the messages after the summary."""
        self.memory = memory
        self.newest: int = entries[-1]["id"] if entries else memory.upto
        self._own = own
        self._stored: dict[int, Json] = {entry["id"]: entry["model"][0] for entry in entries}
        self.input_ids: list[int] = []
        self._older_inputs: list[Json] = []  # Those that the summary covers. The model still gets them word for word.
        said = [(id, each) for id, each in reversed(self._stored.items()) if each["role"] == "user"]
        for content in reversed(own.inputs):
            # Of two messages with the same content, either will do.
            same = (id for id, each in said if each["content"] == content)
            if id := next((id for id in same if id not in self.input_ids), None):
                self.input_ids.append(id)
            else:
                self._older_inputs.insert(0, {"role": "user", "content": content})
        self._shown = self._as_shown()

    def messages(self) -> list[Json]:
        """A turn that was resumed has other turns after it in the journal, so its messages are moved to the end."""
        ours = {*self.input_ids, *self._own.entries}
        others = [message for id, message in self._shown.items() if id not in ours]
        latest = [message for id, message in self._shown.items() if id in ours]
        summary = self.memory.summary and f"[A summary of the conversation so far]\n\n{self.memory.summary}"
        if any(id <= self.memory.upto for id in self._own.entries):
            # It tells of work on this very input, which the model would begin again if the input came last.
            return repaired([*self._older_inputs, user_message(f"{summary}\n\n[Go on from there.]"), *others, *latest])
        return repaired([*([user_message(summary)] if summary else []), *others, *self._older_inputs, *latest])

    def has_extras(self) -> bool:
        """Whether leaving out the earlier images and signatures would change anything."""
        return any(_plain(message) != message for id, message in self._shown.items() if id not in self.input_ids)

    def weights(self) -> tuple[int, int]:
        """Of the turn's inputs, and of all the rest."""
        rest = sum(weight(message) for id, message in self._shown.items() if id not in self.input_ids)
        return sum(weight({"content": content}) for content in self._own.inputs), rest + len(self.memory.summary)

    def older(self, keep_chars: int) -> dict[int, Json]:
        """The messages to summarise, if about so much of the newest is to stay."""
        ids = list(self._shown)
        cut, kept = len(ids), 0
        for index in reversed(range(max(len(ids) - MAX_VIEW_MESSAGES // 4, 0), len(ids))):
            message = self._shown[ids[index]]
            kept += 0 if ids[index] in self.input_ids else weight(message)
            if kept > keep_chars:
                break
            # What stays begins with a turn, or within this turn with a round. No result is parted from its call.
            if message["role"] == "user" or (message["role"] == "assistant" and ids[index] in self._own.entries):
                cut = index
        older = {id: self._shown[id] for id in ids[:cut]}
        return older if older.keys() - self.input_ids else {}

    def _as_shown(self) -> dict[int, Json]:
        shown = {}
        roles = [message["role"] for message in self._stored.values()]
        for (id, message), next_role in zip(self._stored.items(), [*roles[1:], None], strict=False):
            if id in self.input_ids:
                shown[id] = message
            elif id in self.memory.left_out:
                start = clip(text_of(message["content"]), LEFT_OUT_CHARS)
                shown[id] = user_message(f"[This message was too large for you, and went unanswered.]\n{start}")
            elif message["role"] == "assistant" and message.get("stopReason") in ("aborted", "error"):
                # A half answer matters only if its turn ended there. Otherwise another attempt takes its place.
                if next_role == "user":
                    shown[id] = {"role": "assistant", "content": text_of(message["content"])}
            else:
                shown[id] = _plain(message) if id <= self.memory.plain_upto else message
        return shown


def _plain(message: Json) -> Json:
    plain = {name: value for name, value in message.items() if name != NATIVE}
    if any(block["type"] == "image" for block in blocks_of(message["content"])):
        note = {"type": "text", "text": "[An image, left out because the provider refused it or another.]"}
        plain["content"] = [note if block["type"] == "image" else block for block in blocks_of(message["content"])]
    return plain
