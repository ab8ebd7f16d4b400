"""The check of a finished strict call against its whole schema."""

import json

import pytest

from runtime.grammar.validation import misfit

# As Zod 4 writes an e-mail address and pydantic a Decimal.
EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def verdict(schema, value):
    root = {"$schema": DRAFT_7, "$id": "urn:tool", "properties": {"v": schema}, "$defs": {"one": {"const": 1}}}
    return misfit(root, json.dumps({"v": value}))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": EMAIL}, "a.b@c.de", "a..b@c.de"),
        ({"anyOf": [{"type": "number"}, {"type": "string", "pattern": DECIMAL}]}, "1.5", "-."),
        ({"pattern": r"^(?<sign>[ab])\1$"}, "aa", "ab"),
        ({"pattern": r"^\p{L}+\s[^x]+$"}, 'é\u00a0"\\/\n\x1f\x7f', "1 a"),
        ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", "123"),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-02-29T10:00:00.123456789Z", "2023-02-29T10:00:00Z"),
        ({"format": "time"}, "10:00:00", "25:00:00"),
        ({"format": "duration"}, "PT1.5S", "1 hour"),
        ({"format": "uri"}, "https://example.org/Köln?tags[]=a|b", "example.org"),
        ({"format": "email"}, "jö@example.org", "example.org"),
        ({"format": "hostname"}, "db_1.example.org.", "a b"),
        ({"format": "ipv6"}, "::ffff:192.0.2.1", "192.0.2.1"),
        ({"multipleOf": 0.1}, 0.3, 0.35),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, 0),
        ({"type": "STRING", "nullable": True}, None, 1),
        ({"oneOf": [{"type": "int"}, {"type": "str"}]}, 1.0, 1.5),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, {"a": 1}, {"a": 1, "b": 1}),
        ({"not": {"$ref": "#/$defs/one"}}, 2, 1),
        ({"if": {"required": ["a"]}, "then": {"required": ["b"]}}, {"b": 1}, {"a": 1}),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"dependentRequired": {"a": ["b"]}}, {}, {"a": 1}),
        ({"properties": {"a": {}}, "minProperties": 1}, {"a": 1}, {}),
        ({"items": [{"const": 1}], "additionalItems": False}, [1], [1, 1]),
        ({"prefixItems": [{"const": 1}], "items": {"const": 2}, "contains": {"const": 2}}, [1, 2], [1]),
    ],
)
def test_a_value_is_checked_as_its_schema_means(schema, good, bad):
    assert verdict(schema, good) == ""
    assert verdict(schema, bad).startswith("does not fit its schema: `$.v")


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "text"},
        {"$ref": "#/nowhere"},
        {"required": True},
        {"required": "key"},
        {"format": "path"},
        {"allOf": 3},
        {"pattern": r"^(?!-)[\w-.]+$"},
        {"pattern": r"^(?=\p{L})"},
    ],
)
def test_a_keyword_that_cannot_be_read_is_passed_over_and_the_rest_holds(schema):
    assert verdict(schema, {}) == verdict(schema, "a") == ""
    assert verdict(schema | {"maxLength": 1}, "ab").endswith("breaks `maxLength`")


def test_a_call_that_cannot_be_checked_is_not_taken_to_fit():
    assert verdict({"$ref": "#/properties/v"}, "a").startswith("cannot be checked")
