"""The JSON Schema of the events, for producers in other languages. `make schema` prints it."""

import json
from typing import Any, get_args

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from amends.domain.events import cloudevents
from amends.domain.events.models import Event, Reversibility
from amends.domain.events.parser import REVERSIBILITY_ALIASES, aliases_for


class _InputSchema(GenerateJsonSchema):
    """Describes what `normalise` accepts, whereas pydantic would describe what it returns."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        if "type" in inner and "enum" not in inner:
            kinds = inner["type"]
            inner = inner | {"type": [*([kinds] if isinstance(kinds, str) else kinds), "null"]}
        elif inner:
            inner = {"anyOf": [*inner.get("anyOf", [inner]), {"type": "null"}]}
        return inner | ({"default": default} if default else {})

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


_RESERVED = ("amends_attempt", "amends_took_key", "amends_turn", "window_seconds", "undoes_ref")


def _describe_reserved_and_aliases(model: dict[str, Any], aliases: dict[str, str]) -> None:
    """Show producers which names they cannot use for fields of their own."""
    fields = model["properties"]
    for name in fields.keys() & _RESERVED:
        fields[name] |= {"description": "Reserved: amends writes it."}
    for alias, name in aliases.items():
        if name in fields:
            shape = fields[name]
            if name == "reversibility":
                spellings = [*get_args(Reversibility), *REVERSIBILITY_ALIASES, *"RCDX"]
                shape = {"enum": [*spellings, None]}
            fields[alias] = shape | {"description": f"Read as {name}, where that is absent."}


def event_schema() -> dict[str, Any]:
    models = TypeAdapter(Event).json_schema(schema_generator=_InputSchema)
    for model in get_args(Event):
        _describe_reserved_and_aliases(models["$defs"][model.__name__], aliases_for(model))
    return {
        "$schema": _InputSchema.schema_dialect,
        "title": "An amends event",
        "description": "Fields have their canonical names. A null field counts as absent.",
        "not": {"required": [cloudevents.SPEC_VERSION]},
        **models,
    }


if __name__ == "__main__":
    print(json.dumps(event_schema(), indent=2))
