"""The Responses API's tools, as the plain functions that a chat has."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from ensembles.server.errors import unsupported
from ensembles.server.shapes import Json


class Named(BaseModel):
    name: str
    namespace: str | None = None

    @property
    def full_name(self) -> str:
        """A chat has no namespaces, and providers allow no dot in a name."""
        return f"{self.namespace}__{self.name}" if self.namespace else self.name

    def named(self) -> Json:
        return self.model_dump(include={"name", "namespace"}, exclude_none=True)


class Function(Named):
    type: Literal["function"]
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None

    def for_chat(self) -> Json:
        described = self.model_dump(include={"description", "parameters", "strict"}, exclude_none=True)
        return {"type": "function", "function": {"name": self.full_name, **described}}


class Namespace(BaseModel):
    type: Literal["namespace"]
    name: str
    description: str = ""
    tools: list[Function]

    def functions(self) -> list[Function]:
        return [
            tool.model_copy(
                update={"namespace": self.name, "description": f"{self.description} {tool.description or ''}".strip()}
            )
            for tool in self.tools
        ]


class AllowedTools(BaseModel):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"] = "auto"
    tools: list[Function]

    def for_chat(self) -> Json:
        allowed = {"mode": self.mode, "tools": [tool.for_chat() for tool in self.tools]}
        return {"type": "allowed_tools", "allowed_tools": allowed}


def _offered(tools: Any) -> Any:
    """Codex adds a search of OpenAI's own cache unasked. It is left out, and the response lists what is not."""
    if not isinstance(tools, list):
        return tools
    offered = []
    for tool in tools:
        match tool:
            case {"type": "web_search", "external_web_access": False}:
                continue
            case {"type": str(kind)} if kind not in ("function", "namespace"):
                raise unsupported("tools", f"one has the type {kind[:80]!r}, and this server has only functions.")
        offered.append(tool)
    return offered


Tools = Annotated[list[Annotated[Function | Namespace, Field(discriminator="type")]], BeforeValidator(_offered)]
