"""What the outputs of a run look like: a JSON Schema, or a Pydantic model that gives one."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from ._errors import BadInput

if TYPE_CHECKING:
    from pydantic import BaseModel

Schema: TypeAlias = "Mapping[str, Any] | type[BaseModel]"

# The values of `format` that Pydantic reads into a type of that kind.
FORMATS = ("date", "date-time", "time", "uuid")


class Refused(ValueError):
    """An output fits the JSON Schema, and not the model's own validators."""


@dataclass(frozen=True)
class Field:
    key: str
    name: str
    kind: str | None
    is_parsed: bool = False


@dataclass
class Shape:
    fields: list[Field] = field(default_factory=list)
    model: "type[BaseModel] | None" = None

    @classmethod
    def of(cls, schema: "Schema | None") -> "Shape":
        if schema is None:
            return cls()
        whole = json_schema(schema)
        properties = _resolve(whole, whole).get("properties")
        if not isinstance(properties, Mapping):
            properties = {}
        if isinstance(schema, Mapping):
            return cls([Field(key, key, _kind(_resolve(part, whole))) for key, part in properties.items()])
        by_name = json_schema(schema, by_alias=False)
        names = _resolve(by_name, by_name).get("properties", {})
        fields = []
        for name, (key, part) in zip(names, properties.items(), strict=True):
            part = _resolve(part, whole)
            is_parsed = part.get("format") in FORMATS
            fields.append(Field(key, name, part["format"] if is_parsed else _kind(part), is_parsed))
        return cls(fields, schema)

    def instance(self, output: object) -> Any:
        """The output as the user's model, if there is one."""
        if self.model is None:
            return output
        from pydantic import ValidationError

        try:
            return self.model.model_validate_json(json.dumps(output))
        except ValidationError as error:
            places = (f"{'.'.join(map(str, it['loc'])) or 'output'}: {it['msg']}" for it in error.errors())
            raise Refused(
                f"{self.model.__name__} refuses the output {json.dumps(output)}: {'; '.join(places)}"
            ) from error
        except Exception as error:
            # Pydantic passes on any other error of a validator.
            raise Refused(f"{self.model.__name__} raises {error!r} on the output {json.dumps(output)}") from error


def json_schema(schema: Schema, by_alias: bool = True) -> Mapping[str, Any]:
    if isinstance(schema, Mapping):
        return schema
    if isinstance(schema, type) and hasattr(schema, "model_json_schema"):
        return schema.model_json_schema(by_alias=by_alias)
    raise BadInput(f"schema: {schema!r} is no schema; pass a Pydantic model's class, or a JSON Schema as a dict")


def _resolve(part: Any, whole: Mapping[str, Any]) -> Mapping[str, Any]:
    """Looks through "or null", and then through a reference. Whether the schema is sound is for muster to say."""
    match part:
        case {"anyOf": [only, {"type": "null"}]}:
            return _resolve(only, whole)
        case {"$ref": str(reference)}:
            part = whole.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
    return part if isinstance(part, Mapping) else {}


def _kind(part: Mapping[str, Any]) -> str | None:
    match part.get("type"):
        case ("boolean" | "integer" | "number" | "string" as kind) | [str(kind), "null"]:
            return str(kind)
    return None
