"""Rewrites an MCP tool's input schema so that providers take it. Pure.

A provider refuses the whole request for one schema that it dislikes. Anthropic wants valid JSON Schema 2020-12, and
plain names for the arguments. OpenAI wants `items` in every array. Both want a plain object at the top. The rewritten
schema may allow more than the server's does, which is safe, since the server checks each call itself.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from typing import Any, Final
from urllib.parse import unquote

from jsonschema import Draft202012Validator, FormatChecker, SchemaError

from pidd_serve.harnesses.model.limits import MAX_RESULT_CHARS
from pidd_serve.protocol.wire import Json

_HOLDS_ONE: Final = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_HOLDS_A_LIST: Final = ("anyOf", "oneOf", "allOf", "prefixItems")
_HOLDS_A_TABLE: Final = ("properties", "patternProperties", "dependentSchemas")
_DROPPED: Final = ("$schema", "$id", "id", "$defs", "definitions", "additionalItems")
_NOT_AT_THE_TOP: Final = ("anyOf", "oneOf", "allOf", "$ref", "not", "enum", "const", "if", "then", "else")
_TYPE_NAMES: Final = {
    **{name: name for name in ("string", "integer", "number", "boolean", "object", "array", "null")},
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "dict": "object",
    "list": "array",
}
_DEFS: Final = "#/$defs/"
_NAME_CHARS: Final = 64


def repaired_schema(schema: object) -> Json:
    """Raises `ValueError`, with the reason, if it is past repair."""
    try:
        walk = _Walk(schema or {})
        top = walk.repaired(schema or {})
        _check({"allOf": [top], "$defs": walk.definitions})
        flat = _flattened(top, walk.definitions, ()) | ({"$defs": walk.definitions} if walk.definitions else {})
        if len(json.dumps(flat, allow_nan=False)) > MAX_RESULT_CHARS:
            raise ValueError(f"it is over {MAX_RESULT_CHARS:,} characters long")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return flat


def with_plain_names(schema: Json) -> tuple[Json, dict[str, str]]:
    """A repaired schema with names such as `$filter` replaced, and the server's name for each new one."""
    plain = {name: name for name in schema["properties"] if name == _plain(name, ())}
    for name in schema["properties"]:
        if name not in plain:
            plain[name] = _plain(name, plain.values())
    renamed = {"properties": {plain[name]: each for name, each in schema["properties"].items()}}
    required = {"required": [plain[name] for name in schema["required"]]} if "required" in schema else {}
    return schema | renamed | required, {new: old for old, new in plain.items() if new != old}


def _plain(name: str, taken: Collection[str]) -> str:
    plain, number = re.sub(r"[^A-Za-z0-9_.-]", "_", name)[:_NAME_CHARS] or "_", 1
    while plain in taken:
        number += 1
        plain = f"{plain.removesuffix(f'_{number - 1}')[: _NAME_CHARS - 8]}_{number}"
    return plain


def _check(schema: Json) -> None:
    try:
        # Patterns are not checked, since Python's dialect is not theirs.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        raise ValueError(error.message[:200]) from None


class _Walk:
    """Brings each part up to the 2020-12 draft, and gathers what references point to under `$defs`."""

    def __init__(self, root: object) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self.definitions: Json = {}

    def repaired(self, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is True else given
        node = {key: each for key, each in given.items() if each is not None or key in ("const", "default")}
        node = {key: each for key, each in node.items() if key not in _DROPPED}
        _modernise(node)
        for key, each in node.items():
            if key in _HOLDS_ONE and isinstance(each, dict):
                node[key] = self.repaired(each)
            elif key in _HOLDS_A_LIST and isinstance(each, list):
                node[key] = [*map(self.repaired, each)]
            elif key in _HOLDS_A_TABLE and (isinstance(each, dict) or each == []):  # PHP writes {} as [].
                node[key] = {name: self.repaired(part) for name, part in dict(each).items()}
        if name := self._defined(node.pop("$ref", None)):
            node["$ref"] = _DEFS + name
        return node

    def _defined(self, reference: object) -> str | None:
        """The name under `$defs` of what it points to. None if that is not in this schema."""
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            return None
        if reference not in self._names:
            target: Any = self._root
            try:
                for step in unquote(reference).split("/")[1:]:
                    step = step.replace("~1", "/").replace("~0", "~")
                    target = target[int(step) if isinstance(target, list) else step]
            except (LookupError, TypeError, ValueError):
                return None
            name = self._names[reference] = _plain(reference.rpartition("/")[2], self._names.values())
            self.definitions[name] = self.repaired(target)
        return self._names[reference]


def _modernise(node: Json) -> None:
    """Rewrites, in place, the forms of older drafts and the usual slips."""
    if (given := node.pop("type", None)) is not None:
        names = [_TYPE_NAMES.get(str(name).lower()) for name in (given if isinstance(given, list) else [given])]
        if names and all(names):
            node["type"] = [*dict.fromkeys(names)] if isinstance(given, list) else names[0]
        if "array" in names:
            node.setdefault("items", {})
    if isinstance(node.get("items"), list):
        node.update({"prefixItems": node["items"]} if node["items"] else {}, items={})
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    listed, properties = node.pop("required", None), node.get("properties")
    required = [*map(str, listed)] if isinstance(listed, list) else []
    if isinstance(properties, dict):
        required += [
            name for name, each in properties.items() if isinstance(each, dict) and each.get("required") is True
        ]
    if required:
        node["required"] = [*dict.fromkeys(required)]


def _flattened(node: Json | bool, definitions: Json, within: tuple[str, ...]) -> Json:
    """One object with the properties of all its parts. It requires what each of its alternatives does."""
    node = node if isinstance(node, dict) else {}
    properties, required = dict(node.get("properties", {})), list(node.get("required", []))
    parts = [_flattened(part, definitions, within) for part in node.get("allOf", ())]
    if (reference := node.get("$ref")) and reference not in within:
        parts.append(_flattened(definitions[reference.removeprefix(_DEFS)], definitions, (*within, reference)))
    for part in parts:
        properties = part["properties"] | properties
        required += part.get("required", [])
    flat = {key: each for key, each in node.items() if key not in (*_NOT_AT_THE_TOP, "required")}
    for key in ("anyOf", "oneOf"):
        choices = [_flattened(choice, definitions, within) for choice in node.get(key, ())]
        forms: dict[str, list[Any]] = {}
        for name, form in (each for choice in choices for each in choice["properties"].items()):
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
        # An alternative that only requires an argument adds an empty form, which would allow anything.
        forms = {name: [form for form in each if form] or [{}] for name, each in forms.items()}
        properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()} | properties
        needs = [choice.get("required", []) for choice in choices]
        required += [name for each in needs[:1] for name in each if all(name in other for other in needs)]
        if len(sets := dict.fromkeys(" and ".join(each) for each in needs)) > 1 and all(sets):
            flat["description"] = f"{flat.get('description', '')} Give {', or '.join(sets)}.".strip()
    properties |= {name: {} for name in required if name not in properties}
    flat |= {"type": "object", "properties": properties}
    return flat | ({"required": [*dict.fromkeys(required)]} if required else {})
