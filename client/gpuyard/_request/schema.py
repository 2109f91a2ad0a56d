"""The JSON Schema of a job file, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from gpuyard._request.job_file import VERSION
from gpuyard._request.model import adapter


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def job_schema() -> dict[str, Any]:
    """The JSON Schema of a job file."""
    schema = adapter().json_schema(schema_generator=_Untitled)
    del schema["description"]  # It speaks of the SDK.
    version = {"description": "The format's version.", "enum": list(range(1, VERSION + 1))}
    properties = {"version": version} | schema.pop("properties")
    return {"$schema": _Untitled.schema_dialect, **schema, "properties": properties}
