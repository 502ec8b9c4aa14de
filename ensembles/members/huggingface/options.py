"""How a transformers model is to be loaded."""

from typing import Any, Literal

from pydantic import Field

from ensembles.errors import InvalidInputError
from ensembles.options import Options

DEFAULT_CACHE_BYTES = 2**31


class LoadOptions(Options):
    device: str | None = None
    dtype: Literal["auto", "float32", "float64", "bfloat16", "float16"] | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    quantization: Literal["int8"] | None = None
    quantization_config: dict[str, Any] | None = None
    pack_weights: bool = True
    capture: bool = True
    cache_bytes: int = Field(DEFAULT_CACHE_BYTES, ge=1)

    def check_int8(self) -> None:
        conflicts = {
            "device": not (self.device or "cpu").startswith("cpu"),
            "dtype": self.dtype not in (None, "auto", "float32"),
            "quantization_config": bool(self.quantization_config),
            "pack_weights": not self.pack_weights,
        }
        for option, conflict in conflicts.items():
            if conflict:
                raise InvalidInputError(
                    f'quantization="int8" packs float32 weights for the CPU, so it cannot go with this {option}. '
                    "Leave one of them out."
                )
