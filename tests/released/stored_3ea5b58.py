"""The rows, encoder and model that release 3ea5b58's stored files were made with. They never change either."""

from typing import ClassVar

import numpy as np
from langchain_core.language_models import SimpleChatModel

from tests.released.scripted import LABELS, TOPICS, ticket

PROMPT = "my thing: {question}"
ROWS = [ticket(n) for n in range(60)]
QUESTIONS = ["my chip", "my rate thing", "login screen", "thing", "pin borrow crash"]


def save_encoder(folder):
    """Its own files ask for the first token's vector, where that release averaged them all."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from transformers import BertConfig, BertModel, BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "my", "thing", *(w for own in TOPICS.values() for w in own)]
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, rng = BertModel(BertConfig(vocab_size=len(tokens), **sizes)), np.random.RandomState(0)
    for name, weights in sorted(model.named_parameters()):
        if "LayerNorm" not in name:
            weights.data = torch.tensor(rng.normal(0, 1 if "word" in name else 0.1, weights.shape), dtype=torch.float32)
    model.save_pretrained(folder)
    SentenceTransformer(modules=[Transformer(str(folder)), Pooling(16, "cls")], device="cpu").save(str(folder))


class Hosted(SimpleChatModel):
    asked: ClassVar[list[str]] = []
    model: str = "hosted-1"

    @property
    def _llm_type(self):
        return "hosted"

    def _call(self, messages, stop=None, run_manager=None, **kwargs):
        self.asked.append(messages[-1].text)
        return LABELS[int(messages[-1].text.rpartition("#")[2]) % 3]
