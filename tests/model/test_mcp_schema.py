"""Rewriting MCP tools' schemas for providers."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from pidd_serve.harnesses.model.mcp_schema import repaired_schema, with_plain_names

TEXT = {"type": "string"}


def an_object(required=(), /, **properties):
    return {"type": "object", "properties": properties} | ({"required": [*required]} if required else {})


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({}, an_object()),
        (None, an_object()),
        ({"type": "object", "properties": [], "required": None}, an_object()),
        (an_object(["id"], id=TEXT, required=TEXT, type={"const": None}),) * 2,
        (
            {"oneOf": [an_object(["kind", "a"], kind={"const": 1}, a=TEXT), an_object(["kind"], kind={"const": 2})]},
            an_object(["kind"], kind={"anyOf": [{"const": 1}, {"const": 2}]}, a=TEXT)
            | {"description": "Give kind and a, or kind."},
        ),
        (
            an_object(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
            an_object(a=TEXT, b=TEXT) | {"description": "Give a, or b."},
        ),
        (
            {"allOf": [{"$ref": "#/definitions/A"}, an_object(b=TEXT)], "definitions": {"A": an_object(["a"], a=TEXT)}},
            an_object(["a"], a=TEXT, b=TEXT) | {"$defs": {"A": an_object(["a"], a=TEXT)}},
        ),
        (
            {"anyOf": [an_object(a=TEXT), an_object(b={"$ref": "#/anyOf/0/properties/a"})]},
            an_object(a=TEXT, b={"$ref": "#/$defs/a"}) | {"$defs": {"a": TEXT}},
        ),
        (an_object(a={"$ref": "#/missing"}, b={"$ref": "other.json"}), an_object(a={}, b={})),
        (an_object(a={"type": "str", "required": True}), an_object(["a"], a=TEXT)),
        (an_object(a={"minimum": 0, "exclusiveMinimum": True}), an_object(a={"exclusiveMinimum": 0})),
        (
            an_object(a={"type": "array"}, b={"items": [TEXT]}),
            an_object(a={"type": "array", "items": {}}, b={"prefixItems": [TEXT], "items": {}}),
        ),
    ],
)
def test_a_schema_is_rewritten_to_what_it_meant(schema, expected):
    assert repaired_schema(schema) == expected


def test_arguments_get_plain_names_that_do_not_collide():
    schema, renamed = with_plain_names(an_object(["$a"], **{"$a": TEXT, "_a": {}, "@a": {}}))
    assert (schema, renamed) == (an_object(["_a_2"], _a_2=TEXT, _a={}, _a_3={}), {"_a_2": "$a", "_a_3": "@a"})


KEYS = st.sampled_from(["type", "properties", "required", "items", "anyOf", "allOf", "not", "$ref", "$defs", "a b"])
LEAVES = st.sampled_from([None, True, False, 1, "object", "array", "#", "#/$defs/a b", "#/anyOf/0", "#/type", "a b"])
ANY_JSON = st.recursive(LEAVES, lambda each: st.lists(each, max_size=2) | st.dictionaries(KEYS, each), max_leaves=12)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(KEYS, ANY_JSON, max_size=4))
def test_any_schema_is_refused_with_a_reason_or_made_valid(given_schema):
    repaired = None
    with contextlib.suppress(ValueError):
        repaired = repaired_schema(given_schema)
    if repaired is not None:
        schema, _ = with_plain_names(repaired)
        Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object" and not schema.keys() & {"anyOf", "allOf", "not", "$ref"}
        assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in schema["properties"])
