"""The passages' vote against one prompt, which is the default.

python -m benchmarks.rag table DATA RESULTS      prints the figures. Each set's vote has weights from the other sets.
python -m benchmarks.rag weights DATA RESULTS    fits the shipped weights, on all sets but the snippets

With --ask N, the models answer the first N questions, as far as their outputs are not yet saved in RESULTS.
"""

import argparse
import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.rag_data import Item, load
from benchmarks.rag_replies import NotSavedError, Saved
from ensembles import Decision
from ensembles.deciding.combiners.logit import Choice, Table
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.passages import PassageVoter, leader
from ensembles.scoring import intervals
from ensembles.scoring.scorers import SCORERS

GRANITE = "ibm-granite/granite-4.0-350m"
RIGHT_F1 = 0.6
NEVER_FITTED = "snippets"
CHOSEN = {"votes": 1.0}
"""By judgement, so that passages that agree outvote a planted one, which these sets never have."""


def is_right(text, item):
    def spaced(text):
        return " {} ".format(" ".join(re.findall(r"\w+", text.casefold())))

    return any(SCORERS["f1"].score(text, one) >= RIGHT_F1 or spaced(one) in spaced(text) for one in item.answers)


@dataclass(frozen=True)
class Outcome:
    item: Item
    decision: Decision
    """The default's."""
    right: dict[str, bool]
    seconds: dict[str, float]
    choice: Choice | None
    """The vote's answers and "none of these", where the passages hold an answer and were read one by one."""


def outcome_for(model, style, item):
    start, plain = model.seconds, model.pedal(style, passages=False)
    text = plain.ask(item.question, context="\n\n".join(item.passages)).text
    middle = model.seconds
    decision = model.pedal(style).ask(item.question, context=item.passages)
    right = {"one prompt": is_right(text, item), "the default": is_right(decision.text, item)}
    seconds, choice = {"one prompt": middle - start, "the default": model.seconds - middle}, None
    with contextlib.suppress(NotSavedError):
        start = model.seconds
        choice = choice_for(model, style, item) if item.answers else None
        seconds["the vote"] = model.seconds - start
    return Outcome(item, decision, right, seconds, choice)


def choice_for(model, style, item):
    pedal, voter = model.pedal(style, passages="context", reranker=model.rerank), PassageVoter((0,), 0)
    question = pedal.layout.question(item.question, {"context": item.passages}, {})
    poll = Poll(question, Panel(pedal.models, pedal.layout, pedal.options))
    pedal.run(voter.ask(poll, []))
    if poll.errors:
        raise poll.errors[0]
    candidates = voter.proposals(poll)
    right = [is_right(answer.text, item) for answer in candidates]
    return Choice([*(voter._features(poll, answer) for answer in candidates), {}], [*right, not any(right)])


def weights_without(source, outcomes):
    choices = [one.choice for one in outcomes if one.choice and one.item.source not in (source, NEVER_FITTED)]
    return Table(choices).fit() | CHOSEN


def vote_is_right(choice, weights):
    return choice.right[leader(choice.options[:-1], weights)]


def auroc(outcomes, truth):
    from sklearn.metrics import roc_auc_score

    truths = list(map(truth, outcomes))
    if len(set(truths)) < 2:
        return "-"
    return f"{roc_auc_score(truths, [one.decision.confidence for one in outcomes]):.2f}"


def column(outcomes, weights):
    def time_of(name, some):
        return f"{sum(one.seconds[name] for one in some) / sum(one.seconds['one prompt'] for one in some):.2f}"

    answerable, voted = [one for one in outcomes if one.item.answers], [one for one in outcomes if one.choice]
    right = {name: [float(one.right[name]) for one in answerable] for name in ("one prompt", "the default")}
    by_vote = [float(vote_is_right(one.choice, weights[one.item.source])) for one in voted]
    by_prompt = [float(one.right["one prompt"]) for one in voted]
    hits = [one for one in answerable if one.right["the default"]]
    cited = [one.decision.sources[0].index in one.item.supporting for one in hits if one.decision.sources]
    return {
        "questions (answerable, voted on)": f"{len(outcomes)} ({len(answerable)}, {len(voted)})",
        **{f"% right: {name}": f"{100 * fmean(own):.0f}" for name, own in right.items()},
        "the default's time": time_of("the default", outcomes),
        "AUROC: right": auroc(outcomes, lambda one: one.right["the default"]),
        "right answers that pass 0.5": f"{sum(one.decision.confidence >= 0.5 for one in hits)} of {len(hits)}",
        "first source is right": f"{sum(cited)} of {len(cited)}",
        "the vote's gain": intervals.difference(by_vote, by_prompt).show("+"),
        "the vote's time": time_of("the vote", voted),
    }


def print_table(outcomes):
    weights = {source: weights_without(source, outcomes) for source in dict.fromkeys(o.item.source for o in outcomes)}
    columns = {source: column([one for one in outcomes if one.item.source == source], weights) for source in weights}
    columns["all"] = column(outcomes, weights)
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
    parser.add_argument("--rescore", action="store_true", help="run the checker and the reranker on saved replies")
    arguments = parser.parse_args()
    arguments.results.mkdir(parents=True, exist_ok=True)
    is_live = arguments.ask is not None
    model = Saved(arguments.model, arguments.results, is_live=is_live, may_score=is_live or arguments.rescore)
    model.warm_up(arguments.style)
    outcomes = []
    for item in load(arguments.data, arguments.results)[: arguments.ask]:
        with contextlib.suppress(NotSavedError):
            outcomes.append(outcome_for(model, arguments.style, item))
    if arguments.command == "weights":
        print({name: round(weight, 2) for name, weight in weights_without(None, outcomes).items()})
    else:
        print_table(outcomes)


if __name__ == "__main__":
    main()
