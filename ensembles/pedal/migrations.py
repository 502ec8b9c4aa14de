"""Rewriting the content of an earlier version's Pedal file as today's."""

from collections.abc import Mapping
from typing import Any

from ensembles.deciding.voters.base import voter_of
from ensembles.ptoco.config import member_of
from ensembles.rows.files import fields_of
from ensembles.scoring.values import as_text


def from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Its fit decides as it did: it embeds the whole turn by the mean of its tokens, and has no passages."""
    if "fit" not in content:
        return content
    fit, policy = content["fit"], content["fit"]["policy"]
    held_out = _held_out(fit, content)
    combiner = {
        "weights": policy["weights"],
        "decided_by": "fitted",
        "by": "field" if policy["by_field"] else "answer",
        "every_label": True,
        "follows": policy["follows"] and _key(policy["follows"]),
        "calibration": policy["calibration"],
        "familiar": fit["familiar"],
        "knows_cut_offs": bool(fit["labels"] or policy["by_field"] or policy["weights"].get("cut off")),
    }
    migrated = {  # in version 2's order, since a journal's answers are keyed by a digest of it
        "note": fit["note"],
        "models": list(map(_name, content["models"])),
        "signatures": None,
        "scorer": fit["scorer"],
        "own_scorer": False,
        "voters": [voter_of(_voter(voter, policy["centres"])).entry() for voter in policy["voters"]],
        "combiner": combiner,
        "baseline": fit["baseline"] and voter_of(fit["baseline"]).entry(),
        "embedding": {"of": "turn", "pooling": "mean" if content.get("embedder") else "own"},
        "any_tools": fit["with_tools"] and not content.get("tools"),
        **{name: fit[name] for name in ("shots", "labels", "fixed")},
        "toolboxes": [],
        "rows": fit["rows"],
        "held_out": 0,
        "tested": None,
        "seconds": {},
        "unused": held_out,
        "report": fit["report"],
    }
    return {**content, "passages": False, "fit": migrated}


def _held_out(fit: Mapping[str, Any], content: Mapping[str, Any]) -> list[dict[str, Any]]:
    """They were no neighbours, and only the report has them. It lacks any further columns and a row's own tools."""
    if set(fields_of(content.get("prompt"))) - {"question"} or (fit["with_tools"] and not content.get("tools")):
        return []
    lines = fit["report"].get("reported", ())
    return [
        {"question": one["question"], "answer": one["expected"], "solution": as_text(one["expected"]), "columns": {}}
        for one in lines
    ]


def _key(voter: Mapping[str, Any]) -> str:
    models = "+".join(str(model + 1) for model in voter["models"])
    return f"{voter['kind']} {models} with {voter['exemplars']} exemplars"


def _voter(voter: Mapping[str, Any], centres: Mapping[str, Any]) -> dict[str, Any]:
    return {**voter, "biases": centres[_key(voter)]} if _key(voter) in centres else dict(voter)


def _name(model: Mapping[str, Any]) -> str:
    if "members" not in model:
        return str(model["name"])
    return " + ".join(member_of(entry, trust_remote_code=True).name for entry in model["members"])  # none is loaded
