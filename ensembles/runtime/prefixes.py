"""Comparing the starts of token sequences."""


def common_prefix(a: list[int], b: list[int]) -> int:
    """The length of the longest shared start. Bisects, so that long sequences are compared in C."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
