"""The methods that can be compared. One is written `name` or `name:members`, as in `ptoco:1+3` or `pedal:2`."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown

PEDAL_OPTIONS: dict[str, dict[str, Any]] = {
    "greedy": {"method": "greedy"},
    "ptoco": {"method": "greedy"},
    "vote": {"method": "greedy"},
    "majority": {},
    "usc": {"method": "usc"},
    "ude": {"method": "ude"},
    "pedal": {},
    "pedal-rotated": {"rotate_judge": True},
}


@dataclass(frozen=True)
class Method:
    name: str
    members: tuple[int, ...]
    """Counted from 1."""

    def __str__(self) -> str:
        return f"{self.name}:{'+'.join(map(str, self.members))}"


def parse_methods(specs: Iterable[str], count: int) -> list[Method]:
    """Each member involved also runs alone, first: that is what the others are measured against."""
    everyone = tuple(range(1, count + 1))
    methods: list[Method] = []
    for spec in specs:
        name, _, listed = spec.strip().partition(":")
        refuse_unknown([name], [*PEDAL_OPTIONS, "subsets", "pedal-ptoco"], "method")
        if not count:
            raise InvalidInputError(f"The method {name} needs a language model, and there is none to compare.")
        members = tuple(sorted(set(map(int, listed.split("+"))))) if re.fullmatch(r"\d+(\+\d+)*", listed) else ()
        if listed and not (members and set(members) <= set(everyone)):
            raise InvalidInputError(f"In {spec!r}, members are numbers from 1 to {count} joined by +.")
        if name == "subsets":
            pool = members or everyone
            methods += [Method("ptoco", c) for n in range(2, len(pool) + 1) for c in itertools.combinations(pool, n)]
        elif name in ("ptoco", "pedal-ptoco", "vote"):
            methods.append(Method(name.removesuffix("-ptoco"), members or everyone))
        else:
            methods += [Method(name, members)] if members else [Method(name, (number,)) for number in everyone]
    involved = sorted({number for method in methods for number in method.members}) or everyone
    # Greedy decoding over several members is PToco, and PToco over one is greedy decoding.
    named = [
        Method("greedy" if len(m.members) == 1 else "ptoco", m.members) if m.name in ("greedy", "ptoco") else m
        for m in methods
    ]
    named = [m for m in named if m.name != "vote" or len(m.members) > 1]
    return list(dict.fromkeys([*(Method("greedy", (number,)) for number in involved), *named]))
