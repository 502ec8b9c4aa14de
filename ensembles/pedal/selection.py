"""The small decisions behind choosing a candidate."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

# Not "Response: 2", which is a small judge answering the question itself.
_NAMED = re.compile(r"\b(?:response|candidate)(?: is:?)?(?: number)?[ *#(]*(\d{1,4})\b(?![.,]\d)", re.I)
_BARE = re.compile(r"[\s*#(\[\"']*(\d{1,4})[\s*).\]\"']*")


def read_choice(reply: str, count: int) -> int | None:
    """The position that a judge's reply names, from 0. None unless it names exactly one that exists."""
    reply = reply.rpartition("</think>")[2].strip()
    for part in (reply.partition("\n")[0], reply):
        bare = _BARE.fullmatch(part)
        if numbers := {int(number) for number in ([bare[1]] if bare else _NAMED.findall(part))}:
            return min(numbers) - 1 if len(numbers) == 1 and 1 <= min(numbers) <= count else None
    return None


def most_central(candidates: Sequence[str], among: Sequence[int]) -> int:
    """The one that shares most words with all the candidates; among equals, the earliest in `among`."""
    words = [Counter(re.findall(r"-?\d+(?:[.,]\d+)*|[\u2e80-\ud7af]|\w+", text.casefold())) for text in candidates]

    def closeness(index: int) -> float:
        own = words[index]
        return round(sum((own & other).total() / max(1, (own | other).total()) for other in words), 9)

    return max(among, key=closeness)


def votes_to_settle(votes: Counter[Hashable], remaining: int) -> int:
    """The fewest further votes that could put the leader out of reach; 0 if it already is."""
    first, second, *_ = [*sorted(votes.values(), reverse=True), 0, 0]
    return max(0, min(remaining, (remaining - (first - second)) // 2 + 1))


def excerpt(text: str, limit: int) -> str:
    """Keeps more of the end than of the start, since the conclusion is there."""
    if len(text) <= limit:
        return text
    head = limit // 4
    return f"{text[:head]} [...] {text[head - limit :]}"
