"""A member with any chat template, that writes a given text token by token, control tokens included."""

from types import SimpleNamespace

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from ensembles.members.base import Member, Prediction
from ensembles.members.tokens.pretrained import load_vocabulary


def byte_tokenizer(template, special=(), plain=(), eos="</s>"):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: token for token, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<s>", eos, *special])
    backend.add_tokens([AddedToken(text, normalized=False) for text in plain])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token=eos, chat_template=template)


class ScriptedMember(Member):
    """It goes on with the first of its `replies` that begins with what follows its prompt, and abstains if none does.

    So it is lost unless it reads back exactly the tokens that it would write.
    """

    window = 1 << 17

    def __init__(self, tokenizer, *replies, name="scripted", template_options=None):
        super().__init__(name, template_options)
        self.tokenizer, self.replies = tokenizer, replies
        self.prompt, self.written = "", ""
        self._starts = {}

    def _load_vocabulary(self):
        return load_vocabulary(self.name, self.tokenizer, SimpleNamespace())

    def predict(self, queries, core_share=1.0):
        return [
            self._predict(query.tokens, self._starts.setdefault(query.sequence, len(query.tokens))) for query in queries
        ]

    def _predict(self, tokens, start):
        written = tokens[start:]
        self.prompt, self.written = self.tokenizer.decode(tokens[:start]), self.tokenizer.decode(written)
        for reply in self.replies:
            script = [*self.tokenizer.encode(reply, add_special_tokens=False), self.tokenizer.eos_token_id]
            if script[: len(written)] == written and len(written) < len(script):
                return Prediction([[(script[len(written)], 1.0)]])
        return Prediction([[]])
