"""Passages as voters, against one prompt and against a reranker's best passages.

python -m benchmarks.rag weights DATA RESULTS    fits the shipped weights, on the fitted questions
python -m benchmarks.rag table DATA RESULTS      prints the figures, of the reported questions

With --ask N, the model answers the first N questions, as far as its replies are not yet saved in RESULTS.
"""

import argparse
import contextlib
import re
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from scipy.optimize import brentq

from benchmarks.rag_data import Item, load
from benchmarks.rag_replies import NotSavedError, Saved
from ensembles import Decision
from ensembles.deciding.combiners.logit import Choice, Table, probabilities
from ensembles.deciding.panel import Panel
from ensembles.deciding.passages.evidence import Evidence
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.passages import PassageVoter, Reader
from ensembles.scoring import intervals
from ensembles.scoring.scorers import SCORERS

GRANITE = "ibm-granite/granite-4.0-350m"
RIGHT_F1 = 0.6
READ_ALONE = 3  # passages at least, for the weights
RIVALS = {"one prompt": None, "best passage": 1, "best three": 3}
PRIOR = {
    "constant": -4.0,
    "together": 1.0,
    "sure together": 1.0,
    "spread": 0.5,
    "partial": -7.0,
    "unopposed": 1.2,
    "alone": 0.8,
    "support": 2.0,
    "tokens": 3.0,
    "likelihood": 0.3,
    "held": 2.0,
    "near the question": 3.0,
    "in the question": -1.5,
    "relevance": 0.8,
    "less relevant": 0.3,
    "silence together": -1.0,
    "silence": -4.0,
}
"""Chosen by judgement. The data sets seldom repeat an answer and never plant one, so they cannot teach everything."""
TAUGHT = 0.5
"""How far the weights move from the prior towards their fit."""


def is_right(text, item):
    def spaced(text):
        return " {} ".format(" ".join(re.findall(r"\w+", text.casefold())))

    return any(SCORERS["f1"].score(text, one) >= RIGHT_F1 or spaced(one) in spaced(text) for one in item.answers)


# The weights.


class _Thorough(PassageVoter):
    """The weights decide when a vote ends, so the replies that they are fitted on must not depend on that."""

    def _read(self, poll, vote):
        evidence = self.evidence(poll)
        yield from self._read_alone(poll, vote, evidence.ranking[: max(READ_ALONE, len(evidence.likely))])
        yield from Reader._read(self, poll, vote)
        yield from self._score_rivals(poll)
        if vote.errors:
            raise vote.errors[0]


def evidence_for(pedal, item):
    panel, voter = Panel(pedal.models, pedal.layout, pedal.options), _Thorough((0,), 0)
    poll = Poll(pedal.layout.question(item.question, {"context": item.passages}, {}), panel)
    pedal.run(voter.ask(poll, []))
    return voter.evidence(poll)


def choices_for(full, item):
    """The whole vote, with and without a reranker; a hosted model's one reply; and a vote that ends at once."""
    hosted = Evidence(full.question, full.passages, together=replace(full.together, logprobs=()))
    views = [full, replace(full, relevance=()), hosted]
    if len(full.likely) == 1:
        views.append(replace(full, together=None, alone={place: full.alone[place] for place in full.likely}))
    choices = []
    for evidence in views:
        right = [is_right(answer.text, item) for answer in evidence.candidates]
        choices.append(Choice([*map(evidence.features, evidence.candidates), {}], [*right, not any(right)]))
    return choices


def print_weights(model, items):
    choices, count = [], 0
    for style in ("terse", "ordinary"):
        for item in items:
            with contextlib.suppress(NotSavedError):
                choices += choices_for(evidence_for(model.pedal(style), item), item)
                count += 1
    print(f"From {count} questions:")
    print({name: round(weight, 2) for name, weight in weights_for(choices).items()})


def weights_for(choices):
    """Between the prior and the fit, and then shifted so that the probabilities are right on average."""
    fitted = Table(choices).fit(prior=PRIOR)
    weights = {name: prior + TAUGHT * (fitted.get(name, prior) - prior) for name, prior in PRIOR.items()}

    def surplus(shift):
        shifted = weights | {"constant": weights["constant"] + shift}
        return sum(choice.right[-1] - probabilities(shifted, choice.options)[-1] for choice in choices)

    return weights | {"constant": weights["constant"] + brentq(surplus, -5, 5)}


# The figures.


@dataclass(frozen=True)
class Outcome:
    item: Item
    decision: Decision
    right: dict[str, bool]
    seconds: dict[str, float]


def outcome_for(model, style, item):
    """The vote goes first, so that it finds nothing in the model's cache."""
    start = model.seconds
    decision = model.pedal(style).ask(item.question, context=item.passages)
    right, seconds = {"vote": is_right(decision.text, item)}, {"vote": model.seconds - start}
    scores = model.rerank(item.question, item.passages)
    ranked = [text for _, text in sorted(zip(scores, item.passages, strict=True), reverse=True)]
    plain = model.pedal(style, passages=False, reranker=False)
    for name, count in RIVALS.items():
        if item.answers or count is None:
            start = model.seconds
            text = plain.ask(item.question, context="\n\n".join(ranked[:count] if count else item.passages)).text
            right[name], seconds[name] = is_right(text, item), model.seconds - start
    return Outcome(item, decision, right, seconds)


def auroc(outcomes, truth):
    from sklearn.metrics import roc_auc_score

    truths = list(map(truth, outcomes))
    if len(set(truths)) < 2:
        return "-"
    return f"{roc_auc_score(truths, [one.decision.confidence for one in outcomes]):.2f}"


def column(outcomes):
    answerable = [one for one in outcomes if one.item.answers]
    right = {name: [float(one.right[name]) for one in answerable] for name in ("vote", *RIVALS)}
    cited = [one.decision.sources[:1] and one.decision.sources[0].index in one.item.supporting for one in answerable]
    cited = [bool(is_cited) for is_cited, hit in zip(cited, right["vote"], strict=True) if hit]
    seconds = [sum(one.seconds[name] for one in outcomes) for name in ("vote", "one prompt")]
    return {
        "questions (answerable)": f"{len(outcomes)} ({len(answerable)})",
        **{f"% right: {name}": f"{100 * fmean(hits):.0f}" for name, hits in right.items()},
        **{f"gain over {name}": intervals.difference(right["vote"], right[name]).show("+") for name in RIVALS},
        "AUROC: right": auroc(outcomes, lambda one: one.right["vote"]),
        "AUROC: answerable": auroc(outcomes, lambda one: bool(one.item.answers)),
        "first source is right": f"{sum(cited)} of {len(cited)}",
        "time against one prompt": f"{seconds[0] / seconds[1]:.2f}" if seconds[1] else "-",
    }


def print_table(model, style, items):
    outcomes = []
    for item in items:
        with contextlib.suppress(NotSavedError):
            outcomes.append(outcome_for(model, style, item))
    sources = dict.fromkeys(one.item.source for one in outcomes)
    columns = {source: column([one for one in outcomes if one.item.source == source]) for source in sources}
    columns["all"] = column(outcomes)
    print("| |", " | ".join(columns), "|")
    for name in columns["all"]:
        print(f"| {name} |", " | ".join(one[name] for one in columns.values()), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["weights", "table"])
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", default=GRANITE)
    parser.add_argument("--style", choices=["terse", "ordinary"], default="terse")
    parser.add_argument("--ask", type=int)
    parser.add_argument("--skip", type=int, default=0, help="reported questions to leave out, from the first")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    sides = load(arguments.data, arguments.results)
    model = Saved(arguments.model, arguments.results, is_live=arguments.ask is not None)
    if model.is_live:
        model.warm_up(arguments.style)
    if arguments.command == "weights":
        print_weights(model, sides["fitted"][: arguments.ask])
    else:
        print_table(model, arguments.style, sides["reported"][arguments.skip : arguments.ask])


if __name__ == "__main__":
    main()
