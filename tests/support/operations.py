"""Counting what a pass asks of torch."""

from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode

from ensembles.members.base import Query


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[operation.overloadpacket.__name__] += 1
        return operation(*args, **(kwargs or {}))


def operations(member, texts):
    """By name, those of a pass in which each of these cached texts gains one token."""
    for sequence, tokens in enumerate(texts):
        member.predict([Query(tokens, 0, sequence=sequence)])
    queries = [Query([*tokens, 7], 5, sequence=sequence) for sequence, tokens in enumerate(texts)]
    member.predict(queries)  # the pool may have to grow, once
    with Counting() as counting:
        member.predict(queries)
    for sequence in range(len(texts)):
        member.release(sequence)
    return counting.counts
