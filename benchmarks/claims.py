"""How well `check` finds the replies and sentences that people found unsupported.

    python -m benchmarks.claims DATA scores.jsonl            # the report, with weights fitted on other sources
    python -m benchmarks.claims DATA scores.jsonl --fit      # the weights of ensembles/claims/weights.py

The entailment model's scores are kept in the file, so a run that is stopped goes on where it was.
"""

import argparse
import contextlib
import itertools
import json
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import claims_changes as changes
from benchmarks import claims_data as data
from ensembles.backends import retries
from ensembles.backends.dispatch import dispatch
from ensembles.backends.entailment import Entailment
from ensembles.claims import support
from ensembles.claims.checkers import Checker
from ensembles.claims.silence import gives_up
from ensembles.claims.verify import compare, conclude, score
from ensembles.claims.weights import WEIGHTS
from ensembles.text.passages import Passage

FOLDS = 5


@dataclass
class Scored:
    reply: data.Reply
    claims: list
    scores: list

    @classmethod
    def of(cls, reply, with_model=True):
        if gives_up(reply.text, "\n".join(reply.passages)):
            return cls(reply, None, [])
        claims = compare(reply.text, [Passage(text) for text in reply.passages], reply.question)
        return cls(reply, claims, retries.run(score(claims, Checker()), dispatch, 1) if claims and with_model else [])

    @property
    def fold(self):
        return zlib.crc32(self.reply.source.encode()) % FOLDS

    def given(self, with_model):
        return self.scores if with_model else [None] * len(self.claims)

    def checked(self, with_model):
        """None if it gives up."""
        return None if self.claims is None else conclude(self.claims, self.given(with_model), Checker())


class NotKeptError(Exception):
    pass


def keep_scores_in(path, *, only=False):
    lines = data.rows(path) if path.exists() else []
    known, predict = {tuple(line[:3]): line[3] for line in lines}, Entailment._predict

    def remembering(model, pairs):
        new = [pair for pair in pairs if (model.name, *pair) not in known]
        if new and only:
            raise NotKeptError
        with path.open("a", encoding="utf-8") as file:
            for pair, result in zip(new, predict(model, new) if new else [], strict=True):
                known[model.name, *pair] = result
                print(json.dumps([model.name, *pair, result]), file=file)
        return [known[model.name, *pair] for pair in pairs]

    Entailment._predict = remembering


def fit(scored):
    """Claims' weights on labelled claims, then the reply's on labelled replies: by words, and then with the model."""
    for with_model in (False, True):
        some = [one for one in scored if one.claims and (one.scores or not with_model)]
        _fit_each(
            (*support.features(claim, given), not one.reply.label(claim.statement.span))
            for one in some
            for claim, given in zip(one.claims, one.given(with_model), strict=True)
            if claim.nearest and claim.statement.polarity is None and not support.is_contradicted(claim, given)
        )
        _fit_each(
            (*support.reply_features(one.claims, one.given(with_model)), not one.reply.is_bad)
            for one in some
            if len(one.claims) > 1
        )


def _fit_each(labelled):
    examples = {}
    for kind, features, label in labelled:
        examples.setdefault(kind, []).append((features, label))
    WEIGHTS.update({kind: _weights(some) for kind, some in examples.items()})


def _weights(examples):
    names = [name for name in examples[0][0] if any(features[name] for features, _ in examples)]
    table = [[features[name] for name in names] for features, _ in examples]
    model = LogisticRegression(max_iter=1000).fit(table, [label for _, label in examples])
    weights = zip(["constant", *names], [*model.intercept_, *model.coef_[0]], strict=True)
    return {name: round(float(weight), 2) for name, weight in weights}


def new_words(text, reply):
    known = set(re.findall(r"\w+", " ".join([reply.question, *reply.passages]).lower()))
    return len(set(re.findall(r"\w+", text.lower())) - known)


def auroc(rows):
    """Of (source, is bad, doubt), with a 95% interval from drawing whole sources."""
    sources, bad, doubt = map(np.array, zip(*rows, strict=True))
    places = np.unique(sources, return_inverse=True)[1]
    draws = np.random.default_rng(0).multinomial(
        places.max() + 1, np.full(places.max() + 1, 1 / (places.max() + 1)), 200
    )
    low, high = np.percentile([roc_auc_score(bad, doubt, sample_weight=times[places]) for times in draws], [2.5, 97.5])
    return f"{roc_auc_score(bad, doubt):.3f} ({low:.2f} to {high:.2f})"


def report(name, results):
    """`results` has each reply, and what was found with the model and without it."""
    print(f"\n{name}: {len(results)} replies, {sum(reply.is_bad for reply, *_ in results)} bad")
    for title, doubt in (("length", lambda one: len(one.text)), ("new words", lambda one: new_words(one.text, one))):
        print(f"  {title:<14} replies {auroc([(one.source, one.is_bad, doubt(one)) for one, *_ in results])}")
    for column, title in enumerate(["default", "checker=False"], 1):
        found = [(row[0], row[column]) for row in results]
        rows = [(reply.source, reply.is_bad, -checked.confidence if checked else 0.0) for reply, checked in found]
        answers = [row for row, (_, checked) in zip(rows, found, strict=True) if checked]
        for which, some in [("replies", rows), *([("that answer", answers)] if len(answers) < len(rows) else [])]:
            passed = {bad: [doubt <= -0.5 for _, is_bad, doubt in some if is_bad == bad] for bad in (False, True)}
            print(
                f"  {title:<14} {which} {auroc(some)}; at 0.5, {np.mean(passed[False]):.0%} of {len(passed[False])} "
                f"faithful pass and {1 - np.mean(passed[True]):.0%} of {len(passed[True])} bad are caught"
            )
        if sentences := list(_sentences(found)):
            print(f"  {title:<14} {len(sentences)} sentences {auroc([row[:3] for row in sentences])}")
    if sentences:
        print(f"  {'new words':<14} sentences {auroc([(*row[:2], row[3]) for row in sentences])}")


def _sentences(found):
    for reply, checked in found:
        for start, end in changes.sentence_spans(reply.text):
            if (label := reply.label((start, end))) is not None:
                own = [
                    one.support
                    for one in (checked.claims if checked else ())
                    if one.span[0] < end and start < one.span[1]
                ]
                yield reply.source, label, -min(own, default=1.0), new_words(reply.text[start:end], reply)


def report_changes(name, results):
    if name == "a changed name":
        report_changes(
            "  an invented one", [row for row in results if any(one in row[0].text for one in changes.NAMES)]
        )
    for column, title in enumerate(["default", "checker=False"], 1):
        caught = [not row[column] or any(one.verdict != "supported" for one in row[column].claims) for row in results]
        share = np.mean(caught)
        margin = 1.96 * (share * (1 - share) / len(caught)) ** 0.5
        print(f"{name}, {title}: {share:.1%} ± {margin:.1%} of {len(caught)} are not supported")


def changed_sets(folder, count, **options):
    prose = [data.ragtruth(folder, name, **options) for name in ("questions", "summaries")]
    replies = [one for pair in itertools.zip_longest(*prose) for one in pair if one]
    made = {
        change.__name__: changes.changed(replies, change, count)
        for change in (changes.number, changes.name, changes.negation)
    }
    before = [replace(reply, text=old) for some in made.values() for reply, old, _ in some[: count // 3]]
    after = {f"a changed {kind}": [replace(reply, text=new) for reply, _, new in some] for kind, some in made.items()}
    return after | {"unchanged": before}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("scores", type=Path)
    parser.add_argument("--replies", type=int, default=300, help="of each set")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--kept", action="store_true", help="use the scores in the file, and run no model")
    given = parser.parse_args()
    keep_scores_in(given.scores, only=given.kept)
    folder, count = given.folder, given.replies

    def scored(sets):
        """With --kept, each set ends at its first reply that the file cannot score."""
        found = {name: [] for name in sets}
        for name, replies in sets.items():
            with contextlib.suppress(NotKeptError):
                for reply in replies[:count]:
                    found[name].append(Scored.of(reply))
        return {name: some for name, some in found.items() if some}

    whole = {name: data.ragtruth(folder, name) for name in data.RAGTRUTH} | {"phrases": data.phrases(folder)}
    fitted = scored(whole)
    training = list(itertools.chain(*fitted.values()))
    # Words cost little, so their weights are fitted on further replies too.
    training += [Scored.of(one, False) for name, replies in whole.items() for one in replies[len(fitted[name]) : 900]]
    if given.fit:
        fit(training)
        print(json.dumps(WEIGHTS, indent=4))
        return
    others = scored({"German": data.german(folder), "mtrag": data.mtrag(folder), "ExpertQA": data.expertqa(folder)})
    seeded = scored(changed_sets(folder, 200))
    results = {name: [] for name in fitted | others | seeded}
    for fold in range(FOLDS):
        fit([one for one in training if one.fold != fold])
        for name, some in (fitted | others | seeded).items():
            results[name] += [(one.reply, one.checked(True), one.checked(False)) for one in some if one.fold == fold]
    for name, rows in results.items():
        (report_changes if name in seeded else report)(name, rows)


if __name__ == "__main__":
    main()
