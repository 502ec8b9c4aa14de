"""PToco and PEDAL for LangChain."""

from langchain_ensembles.chat import ChatPToco
from langchain_ensembles.chat_pedal import ChatPedal
from langchain_ensembles.decision_model import PedalDecisionModel
from langchain_ensembles.llm import PTocoLLM
from langchain_ensembles.middleware import PedalToolRetriever, is_doubtful, why_doubtful
from langchain_ensembles.pedal import PedalChain

__all__ = [
    "ChatPToco",
    "ChatPedal",
    "PTocoLLM",
    "PedalChain",
    "PedalDecisionModel",
    "PedalToolRetriever",
    "is_doubtful",
    "why_doubtful",
]
