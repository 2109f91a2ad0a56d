"""What the model of a job says about one of its keys."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic_core import CoreSchema

from gpuyard._request.kinds import Kind


@dataclass(frozen=True)
class Setting:
    """`summary` is the flag's help, and the schema adds `details` to it. `default` is as users type it.

    The flag is the key with dashes, unless `flags` names others. With `extends_file`, the flag's values are
    added to those of a job file, and do not replace them.
    """

    kind: Kind
    summary: str
    _: KW_ONLY
    details: str = ""
    default: str | None = None
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    extends_file: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return handler.generate_schema(Annotated[source, *self.kind.checks] if self.kind.checks else source)

    def __get_pydantic_json_schema__(self, _: CoreSchema, __: GetJsonSchemaHandler) -> dict[str, Any]:
        sentences = [self.summary, self.details, self.default and f"The default is {self.default}."]
        return {"description": " ".join(filter(None, sentences)), **self.kind.schema}
