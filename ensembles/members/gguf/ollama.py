"""Finding a model in Ollama's store, which is only ever read.

manifests/HOST/NAMESPACE/MODEL/TAG     JSON that lists layers, each with a media type and a digest
blobs/sha256-DIGEST                    a layer
"""

import json
import os
from pathlib import Path

from ensembles.errors import InvalidInputError

SCHEME = "ollama://"
_DEFAULTS = ["registry.ollama.ai", "library"]
_SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")  # on Linux, Ollama runs as a user of its own
_LAYER = "application/vnd.ollama.image."


def locate(name: str) -> Path:
    *folders, last = name.split("/")
    model, _, tag = last.partition(":")
    parts = [*_DEFAULTS[: max(0, 2 - len(folders))], *folders, model, tag or "latest"]
    named = os.environ.get("OLLAMA_MODELS")
    stores = [Path(named)] if named else [Path.home() / ".ollama" / "models", _SERVICE_STORE]
    for store in stores:
        for manifest in (store / "manifests").glob("*/*/*/*"):
            if [part.lower() for part in manifest.parts[-4:]] == [part.lower() for part in parts]:
                return store / "blobs" / _blob(name, manifest)
    raise InvalidInputError(
        f"Ollama has no model {name!r} in {' or '.join(map(str, stores))}. "
        f"Run `ollama pull {name}`, or set OLLAMA_MODELS to a store that you may read."
    )


def _blob(name: str, manifest: Path) -> str:
    try:
        layers = json.loads(manifest.read_bytes())["layers"] or []
        blobs = {layer["mediaType"].removeprefix(_LAYER): str(layer["digest"]).replace(":", "-") for layer in layers}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidInputError(f"Cannot read Ollama's manifest {manifest}: {error!r}. Pull it again.") from error
    if "model" not in blobs:
        raise InvalidInputError(
            f"Ollama keeps no GGUF file for {name!r}. Choose a model that it runs locally from one."
        )
    if "adapter" in blobs:
        raise InvalidInputError(f"Ollama's {name!r} has an adapter, which would be left out. Merge it into the model.")
    return blobs["model"]
