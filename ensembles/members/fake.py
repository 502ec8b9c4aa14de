"""A member without weights, for testing applications."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ensembles.members.base import Answer, Member, Prediction, Query
from ensembles.members.tokens.json_vocabulary import JsonVocabulary, show_bytes
from ensembles.members.tokens.vocabulary import Vocabulary

OFF_SCRIPT = 1e-6  # how it scores a token that leaves its replies
Script = str | Mapping[str, float]


class FakeMember(Member):
    """Votes for a fixed reply, for several by probability, or for what a function makes of the prompt.

        FakeMember("Paris")
        FakeMember({"Paris": 0.6, "Lyon": 0.4})
        FakeMember(lambda prompt: "Paris" if "France" in prompt else "No idea")

    It abstains once the text has left all of its replies. `prompts` lists what it has been asked.

    Args:
        reply: A text, a dict from texts to probabilities, or a function from the prompt to either.
        tokens: Texts that count as one token. Otherwise each byte is a token.
        name: How replies and errors name it.
        window: The most tokens that it takes.
    """

    can_score = True

    def __init__(
        self,
        reply: Script | Callable[[str], Script],
        *,
        tokens: Sequence[str] = (),
        name: str = "fake",
        window: int = 8192,
    ) -> None:
        super().__init__(name)
        self.prompts: list[str] = []
        """Every prompt it has read, after templating and without control tokens."""
        self._reply = reply
        self._tokens = tokens
        self._window = window
        self._scripts: dict[int, tuple[int, Mapping[str, float]]] = {}

    @property
    def window(self) -> int:
        return self._window

    def _load_vocabulary(self) -> Vocabulary:
        pieces = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *(token.encode() for token in self._tokens)])
        tokenizer = Tokenizer(models.Unigram([(show_bytes(piece), -1.0) for piece in pieces], None, False))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["<|end|>", "<|turn|>"])
        return JsonVocabulary(self.name, tokenizer.to_str(), [len(pieces)], render=_render)

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        answers: list[Answer] = []
        for query in queries:
            try:
                answers.append(self._predict(query))
            except Exception as error:
                answers.append(error)
        return answers

    def release(self, sequence: int) -> None:
        self._scripts.pop(sequence, None)

    def _predict(self, query: Query) -> Prediction:
        text = self.vocabulary.spell(query.tokens)
        if query.sequence not in self._scripts:
            prompt = text.decode(errors="ignore")
            self.prompts.append(prompt)
            script = self._reply(prompt) if callable(self._reply) else self._reply
            self._scripts[query.sequence] = len(text), {script: 1.0} if isinstance(script, str) else script
        prompt_length, replies = self._scripts[query.sequence]
        written = text[prompt_length:]
        if query.continuations:
            return Prediction([], logprobs=[self._score(replies, written, tokens) for tokens in query.continuations])
        odds: dict[int, float] = {}
        for reply, p in replies.items():
            if reply.encode().startswith(written):
                token = self._next_token(reply.encode()[len(written) :])
                odds[token] = odds.get(token, 0.0) + p
        total = sum(odds.values())
        return Prediction([sorted(((token, p / total) for token, p in odds.items()), key=lambda item: -item[1])])

    def _score(self, replies: Mapping[str, float], written: bytes, tokens: list[int]) -> list[float]:
        def share(text: bytes) -> float:
            return sum(p for reply, p in replies.items() if (reply.encode() + b"\xff").startswith(text))

        logprobs = []
        for token in tokens:
            before, written = share(written), written + (self.vocabulary.piece(token) or b"\xff")
            logprobs.append(math.log(share(written) / before if share(written) else OFF_SCRIPT))
        return logprobs

    def _next_token(self, rest: bytes) -> int:
        if not rest:
            return min(self.vocabulary.end_tokens)
        matches = [token for token in self._tokens if rest.startswith(token.encode())]
        return self.vocabulary.encode_literal(max(matches, key=len))[0] if matches else rest[0]


def _render(messages: Sequence[Mapping[str, Any]], *, add_generation_prompt: bool, **_: Any) -> str:
    turns = "".join(f"{message['role']}:\n<|turn|>{message['content']}<|end|>\n" for message in messages)
    return turns + ("assistant:\n<|turn|>" if add_generation_prompt else "")
