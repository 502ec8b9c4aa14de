"""What a client may send on to the hosted models of a served Pedal."""

from collections.abc import Iterable, Mapping
from typing import Any

from ensembles.backends.hosted.backend import FrameworkBackend
from ensembles.backends.hosted.request import is_a
from ensembles.deciding.given import attachments
from ensembles.pedal.ensemble import Pedal
from ensembles.server.errors import unsupported

_FOR_ANY = frozenset({"reasoning_effort", "top_k"})
# Clients send most of these unasked, and another provider would refuse them.
_FOR_OPENAI = _FOR_ANY | {
    "logit_bias",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
    "verbosity",
    "web_search_options",
}


class Providers:
    def __init__(self, pedal: Pedal) -> None:
        models = [model for model in (*pedal.models, *pedal.second_opinions, pedal.escalate_to) if model]
        hosted = [model.inner for model in models if isinstance(model, FrameworkBackend)]
        are_hosted = len(hosted) == len(models)
        self._are_openais = are_hosted and all(is_a(model, "BaseChatOpenAI") for model in hosted)
        self._are_local = all(model.is_local for model in models)
        self.fields = _FOR_OPENAI if self._are_openais else _FOR_ANY if are_hosted else frozenset()
        """Those of a request that are passed on. Every model gets them, so all must be able to take them."""
        self.is_lone = are_hosted and len(models) == 1 and pedal.report is None

    def check_attachments(self, turns: Iterable[Mapping[str, Any]]) -> None:
        """Some wrappers would fetch an address from inside this network, and an id names a file of the operator's."""
        for part in () if self._are_local else (part for turn in turns for part in attachments(turn)):
            match part:
                case {"type": "image_url", "image_url": {"url": str(url)}} if (
                    url.startswith("data:") or self._are_openais
                ):
                    continue
                case {"type": "file", "file": {"file_data": str(), **rest}} if not rest.get("file_id"):
                    continue
                case {"type": "input_audio", "input_audio": {"data": str()}}:
                    continue
            raise unsupported("messages", "an image, a file or a sound must come in the request itself, as base64.")
