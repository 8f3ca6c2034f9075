"""An answer of the type given as `output=`. The model gives it by calling a tool, or as JSON in its text."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any, Final

from pydantic import TypeAdapter, ValidationError

from pidd_serve.errors import BadRequestError, TurnFailed, UsageError
from pidd_serve.harnesses.model.text import validation_faults
from pidd_serve.harnesses.model.tools import ToolSpec
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import decode, decode_body, describe, encode
from pidd_serve.protocol.wire import Json

# pydantic-ai's names for the same two things.
_TOOL: Final = "final_result"
_FIELD: Final = "response"
_FENCED: Final = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


class Output:
    """Reading an answer gives a verdict to store: `{"value": JSON}`, or `{"fault": TEXT}` for the model to read."""

    def __init__(self, type_: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(type_)
            schema = self._adapter.json_schema()
        except Exception as error:
            raise UsageError(f"output must be a type that JSON can hold, not {type_!r}. {describe(error)}") from None
        # A tool's arguments are always an object with named fields, so any other type goes in a field of one.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {_FIELD: schema}, "required": [_FIELD], **definitions}
        self._schema = schema

    def tool(self, taken: Container[str]) -> ToolSpec:
        name = _TOOL
        while name in taken:
            name += "_"
        description = "Give your final answer, which ends your work. Always answer by calling this, and call it alone."
        return ToolSpec(name, description, self._schema, "output")

    def read_arguments(self, arguments: Json) -> Json:
        if self._wrapped and _FIELD not in arguments:
            return {"fault": f"The answer must be in the argument {_FIELD!r}."}
        return self._read(arguments[_FIELD] if self._wrapped else arguments)

    def read_text(self, text: str) -> Json:
        """Small models often write out the JSON, and call no tool."""
        fenced = _FENCED.fullmatch(text.strip())
        try:
            given = decode_body(well_formed(fenced[1] if fenced else text).encode())
        except BadRequestError:
            return {"fault": "An answer in plain text cannot be used."}
        return self.read_arguments(given) if isinstance(given, dict) and [*given] == [_FIELD] else self._read(given)

    def value(self, verdict: Json) -> Any:
        """The typed answer. It is always made from the stored verdict, so that every pass gets the same."""
        try:
            if "value" in verdict:
                return self._validated(verdict.get("given", verdict["value"]))
            fault = verdict["fault"]
        except ValidationError as error:
            fault = validation_faults(error)
        raise TurnFailed(
            "bad_output",
            f"The model's stored answer does not fit today's output type. {fault} "
            "Deploy a type that fits, then resume the turn.",
        )

    def _read(self, given: Any) -> Json:
        given = well_formed(given)
        try:
            value = self._validated(given)
        except ValidationError as error:
            return {"fault": f"The answer does not fit its schema. {validation_faults(error)}"}
        # The dump also fixes the defaults that would differ on a replay, such as a new id or today's date.
        dumped = decode(self._adapter.dump_json(value, by_alias=True))
        return {"value": dumped} if self._reads_as(dumped, value) else {"value": dumped, "given": given}

    def _reads_as(self, dumped: Any, value: Any) -> bool:
        """False if a dump leaves out a field, or if a validator would change a field a second time."""
        try:
            return bool(self._validated(dumped) == value)
        except Exception:
            return False

    def _validated(self, given: Any) -> Any:
        return self._adapter.validate_json(encode(given))
