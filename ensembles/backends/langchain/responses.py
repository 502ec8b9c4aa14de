"""Log-probabilities from OpenAI's Responses API. Its LangChain wrapper drops them, so they are read at the client."""

from collections.abc import Mapping
from typing import Any

from ensembles.backends.hosted import tools
from ensembles.backends.hosted.replies import output_parts
from ensembles.backends.hosted.request import Request, is_a


def is_used(model: Any, request: Request, options: Mapping[str, Any]) -> bool:
    """The wrapper chooses its API by what the call holds."""
    if not is_a(model, "BaseChatOpenAI"):
        return False
    offered = [*(options.get("tools") or ()), *tools.built_in(request).values()]
    return bool(model._use_responses_api({**model.model_kwargs, **options, "tools": offered}))


def listening(model: Any, heard: list[Any]) -> Any:
    """A copy whose reply's log-probabilities go into `heard`. Its clients share the model's connections."""

    def listener(client: Any) -> Any:
        def process(*, data: Any, **others: Any) -> Any:
            if isinstance(data, dict) and (parts := output_parts(data.get("response") or data)):
                heard[:] = [entry for part in parts for entry in part.get("logprobs") or ()]
            return client._process_response_data(data=data, **others)

        copy = client.copy()
        copy._process_response_data = process
        return copy

    clients = {name: getattr(model, name) for name in ("root_client", "root_async_client")}
    return model.model_copy(update={name: listener(client) for name, client in clients.items() if client})
