"""One turn of a logged conversation, which all the rows that come after it share."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from ensembles.scoring.values import as_value, canonical


class Turn(dict[str, Any]):
    """One of OpenAI's chat messages. It is not changed once a row holds it."""

    is_label = True
    """False for an assistant's turn that is only context, and must not be learned."""

    @cached_property
    def digest(self) -> bytes:
        calls = [call.get("function", call) for call in self.get("tool_calls") or ()]
        made = json.dumps([[call["name"], as_value(call["arguments"])] for call in calls], sort_keys=True)
        text = str(canonical(f"{self['role']}: {self.get('content') or ''} {made}"))
        return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:12]


def digest_of(turns: Iterable[dict[str, Any]]) -> str:
    """Equal for turns that say the same, case, spacing and the ids of calls aside."""
    return hashlib.sha256(b"".join([(t if type(t) is Turn else Turn(t)).digest for t in turns])).hexdigest()
