"""What the model is shown of the journal: a summary, the messages since, and last of all the running turn. Pure."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from pidd_serve.harnesses.model import images
from pidd_serve.harnesses.model.exchange import NATIVE, weight
from pidd_serve.harnesses.model.history import without_old_images
from pidd_serve.harnesses.model.limits import LEFT_OUT_CHARS, MAX_VIEW_MESSAGES
from pidd_serve.harnesses.model.repair import repaired, user_message
from pidd_serve.harnesses.model.text import clip
from pidd_serve.protocol.wire import Content, Json, blocks_of, text_of

MEMORY_NOTE: Final = "model.view"
SUMMARY_HEADING: Final = "[A summary of the conversation so far]\n\n"
_ALL_LEFT_OUT: Final = (
    "The provider refused the conversation so far, so all of it is left out. Tell the user if that matters, and check "
    "what has been done before you repeat anything."
)


class Memory(NamedTuple):
    """How the view departs from the journal. It is stored with the run."""

    summary: str = ""
    upto: int = 0  # The summary stands for the entries up to this one.
    plain_upto: int = 0  # These go without images and signatures, one of which a provider refused.
    left_out: Sequence[int] = ()  # Inputs that fit no context.
    withheld: Sequence[int] = ()  # Messages that a provider refused. A note stands for each.
    # Failures of one kind in a row, each of which looked passing, since the whole view last got an answer.
    strikes: int = 0
    struck_by: str = ""
    struck_in: str = ""  # The turn of the last one.
    suspects: Sequence[int] = ()  # The messages that had no answer at those times.

    def summarised(self, summary: str, upto: int) -> Memory:
        def later(ids: Sequence[int]) -> list[int]:
            return [id for id in ids if id > upto]

        return self._replace(summary=summary, upto=upto, left_out=later(self.left_out), withheld=later(self.withheld))

    def withholding(self, ids: Iterable[int]) -> Memory:
        return self._replace(withheld=sorted({*self.withheld, *ids}))

    def cleared(self) -> Memory:
        return self._replace(strikes=0, struck_by="", struck_in="", suspects=()) if self.strikes else self


@dataclass
class Own:
    """What the running turn has put in the journal."""

    inputs: list[Content]  # Its input, then the steers that it has read.
    entries: set[int] = field(default_factory=set)


class View:
    def __init__(self, memory: Memory, stored: Mapping[int, Json], own: Own) -> None:
        """`stored` has the messages after the summary, by their entries' ids."""
        self.memory = memory
        self.newest: int = max(stored, default=memory.upto)
        self._own = own
        self._stored = dict(stored)
        self.input_ids: list[int] = []
        self._older_inputs: list[Json] = []  # Those that the summary covers. The model still gets them word for word.
        said = [(id, each) for id, each in reversed(self._stored.items()) if each["role"] == "user"]
        for content in reversed(own.inputs):
            # Of two messages with the same content, either will do.
            forms = (content, without_old_images(content))
            same = (id for id, each in said if each["content"] in forms)
            if id := next((id for id in same if id not in self.input_ids), None):
                self.input_ids.append(id)
                self._stored[id] = {"role": "user", "content": content}
            else:
                self._older_inputs.insert(0, {"role": "user", "content": content})
        self._shown = self._as_shown()

    def messages(self) -> list[Json]:
        """A turn that was resumed has other turns after it in the journal, so its messages are moved to the end."""
        ours = {*self.input_ids, *self._own.entries}
        others = [message for id, message in self._shown.items() if id not in ours]
        latest = [message for id, message in self._shown.items() if id in ours]
        summary = self.memory.summary and SUMMARY_HEADING + self.memory.summary
        if any(id <= self.memory.upto for id in self._own.entries):
            # It tells of work on this very input, which the model would begin again if the input came last.
            return repaired([*self._older_inputs, user_message(f"{summary}\n\n[Go on from there.]"), *others, *latest])
        return repaired([*([user_message(summary)] if summary else []), *others, *self._older_inputs, *latest])

    def __len__(self) -> int:
        return len(self._stored)

    def unanswered(self) -> tuple[list[int], list[int]]:
        """The messages since the model's last whole reply, less the turn's inputs: other turns', and this one's."""
        ids = itertools.takewhile(lambda id: not _is_whole_reply(self._stored[id]), reversed(self._stored))
        rest = [id for id in ids if id not in self.input_ids]
        return [id for id in rest if id not in self._own.entries], [id for id in rest if id in self._own.entries]

    def bare(self) -> Memory:
        """The least that the turn can go on from: its inputs, and the names of the tools that it has called."""
        first = min([*self.input_ids, *self._own.entries], default=self.newest + 1)
        earlier = [id for id in self._stored if id < first]
        memory = self.memory.withholding(self._stored.keys() - self.input_ids)
        return (
            memory.summarised(_ALL_LEFT_OUT, max(earlier, default=memory.upto)) if earlier or memory.summary else memory
        )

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
        shown, withheld = {}, set(self.memory.withheld)
        roles = [message["role"] for message in self._stored.values()]
        for (id, message), next_role in zip(self._stored.items(), [*roles[1:], None], strict=False):
            if id in self.input_ids:
                shown[id] = message
            elif id in self.memory.left_out:
                start = clip(text_of(message["content"]), LEFT_OUT_CHARS)
                shown[id] = user_message(f"[This message was too large for you, and went unanswered.]\n{start}")
            elif message["role"] == "assistant" and not _is_whole_reply(message):
                # A half answer matters only if its turn ended there. Otherwise another attempt takes its place.
                if next_role == "user" and id not in withheld:
                    shown[id] = {"role": "assistant", "content": text_of(message["content"])}
            elif id in withheld:
                shown[id] = _withheld(message)
            else:
                shown[id] = _plain(message) if id <= self.memory.plain_upto else message
        return shown


def _is_whole_reply(message: Json) -> bool:
    return message["role"] == "assistant" and message.get("stopReason") not in ("aborted", "error")


def _plain(message: Json) -> Json:
    content = images.replaced(message["content"], "[An image, left out because the provider refused it or another.]")
    return {name: value for name, value in message.items() if name != NATIVE} | {"content": content}


def _withheld(message: Json) -> Json:
    """A call stays, without its arguments, so that the model knows that it was made."""
    calls = [{**block, "arguments": {}} for block in blocks_of(message["content"]) if block["type"] == "toolCall"]
    note = {"type": "text", "text": "[Left out, because the provider refused a request that held it.]"}
    return _plain({**message, "content": [note, *calls]})
