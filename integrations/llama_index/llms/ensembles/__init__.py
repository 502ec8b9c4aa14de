"""PToco and PEDAL for LlamaIndex."""

from llama_index.llms.ensembles.pedal import PedalLLM
from llama_index.llms.ensembles.ptoco import PTocoLLM
from llama_index.llms.ensembles.synthesizer import PedalSynthesizer

__all__ = ["PTocoLLM", "PedalLLM", "PedalSynthesizer"]
