"""The paper's judge: a model that is shown the candidates, and names the most consistent one."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ensembles.backends.calls import Backend, Call, Steps, is_overflow
from ensembles.deciding.poll import Poll
from ensembles.text.words import tokens

CHARACTERS_PER_TOKEN = 3  # a first guess at what fits the window; an overflow halves it
SHORTEST_EXCERPT = 40
STOP = ("\nQuestion:",)
# Not "Response: 2", which is a small judge answering the question itself.
_NAMED = re.compile(r"\b(?:response|candidate)(?: is:?)?(?: number)?[ *#(]*(\d{1,4})\b(?![.,]\d)", re.I)
_BARE = re.compile(r"[\s*#(\[\"']*(\d{1,4})[\s*).\]\"']*")


@dataclass(frozen=True)
class Judge:
    model: Backend

    def choose(self, poll: Poll, candidates: Sequence[str], order: list[int]) -> Steps[list[int]]:
        """Those of `order` that it named most often: none if it was of no use."""
        prompts, variables = poll.panel.layout.prompts, {**poll.question.variables, "question": poll.question.text}
        turns = len(order) if poll.panel.options.rotate_judge else 1
        orders = [order[turn:] + order[:turn] for turn in range(turns)]
        limit = max(len(candidates[index]) for index in order)
        if window := self.model.window:
            room = window * CHARACTERS_PER_TOKEN - len(prompts.selection([], variables))
            limit = min(limit, max(SHORTEST_EXCERPT, room // len(order)))
        while True:
            shown = [[excerpt(candidates[index], limit) for index in one] for one in orders]
            results = yield [Call(prompts.selection(texts, variables), STOP, True, to=self.model) for texts in shown]
            if limit < 2 * SHORTEST_EXCERPT or not any(map(is_overflow, results)):
                break
            limit //= 2
        named: Counter[int] = Counter()
        for one, result in zip(orders, results, strict=True):
            for completion in poll.record([result]):
                position = read_choice(completion.text, len(one))
                if position is not None:
                    named[one[position]] += 1
        return [index for index in order if named and named[index] == max(named.values())]


def read_choice(reply: str, count: int) -> int | None:
    """The position that a judge's reply names, from 0. None unless it names exactly one that exists."""
    reply = reply.rpartition("</think>")[2].strip()
    for part in (reply.partition("\n")[0], reply):
        bare = _BARE.fullmatch(part)
        if numbers := {int(number) for number in ([bare[1]] if bare else _NAMED.findall(part))}:
            return min(numbers) - 1 if len(numbers) == 1 and 1 <= min(numbers) <= count else None
    return None


def most_central(poll: Poll, candidates: list[str], among: Sequence[int]) -> int:
    """The one that shares most words with all the candidates; among equals, the earliest in `among`."""
    if len(among) == 1 or len(candidates) == 2:
        return among[0]

    def likeness(first: str, second: str) -> float:
        one, other = (poll.once(("words", text), partial(_counted, text)) for text in (first, second))
        shared = sum(min(one[word], other[word]) for word in one.keys() & other.keys())
        return shared / max(1, one.total() + other.total() - shared)

    def closeness(index: int) -> float:
        pairs = (sorted([candidates[index], other]) for other in candidates[:index] + candidates[index + 1 :])
        return round(sum(poll.once(("likeness", *pair), partial(likeness, *pair)) for pair in pairs), 9)

    return max(among, key=closeness)


def _counted(text: str) -> Counter[str]:
    return Counter(tokens(text.casefold()))


def excerpt(text: str, limit: int) -> str:
    """Keeps more of the end than of the start, since the conclusion is there."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]} [...] {text[head - limit :]}"
