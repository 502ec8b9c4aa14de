"""The schema of a pydantic class."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

_ZONED = r"(Z|[+-]\d\d:\d\d)$"
_LOCAL = r"T[\d:.]+$"


class _WithZones(GenerateJsonSchema):
    def datetime_schema(self, schema: core_schema.DatetimeSchema) -> JsonSchemaValue:
        plain, zone = super().datetime_schema(schema), schema.get("tz_constraint")
        return plain if zone is None else {**plain, "pattern": _LOCAL if zone == "naive" else _ZONED}


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Pydantic's own is the same for `datetime`, `AwareDatetime` and `NaiveDatetime`. This one tells them apart."""
    return model.model_json_schema(schema_generator=_WithZones)
