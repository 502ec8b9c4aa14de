"""The kinds of member. Each loads its weights, or connects, on first use."""

from ensembles.members.fake import FakeMember
from ensembles.members.gguf.member import GGUFMember
from ensembles.members.huggingface.member import HuggingFaceMember
from ensembles.members.servers.llamacpp import LlamaCppMember
from ensembles.members.servers.vllm import VLLMMember

__all__ = ["FakeMember", "GGUFMember", "HuggingFaceMember", "LlamaCppMember", "VLLMMember"]
