"""What a fitted `Pedal` runs, and its place in the file."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from ensembles.pedal import answers, config
from ensembles.pedal.calls import Backend, Steps, is_lasting
from ensembles.pedal.decision import Decision
from ensembles.pedal.fitting.embedding import Embedder
from ensembles.pedal.fitting.labelled import Labelled
from ensembles.pedal.fitting.policy import Policy
from ensembles.pedal.fitting.voters import Case, Panel, Voter
from ensembles.pedal.method import PedalOptions
from ensembles.pedal.wording import Question, Wording
from ensembles.rows.files import Row

STRANGENESS = 6  # how fast confidence falls, once a question is further from the labelled rows than they are apart


@dataclass(frozen=True)
class Fitted:
    panel: Panel
    policy: Policy
    baseline: Voter
    familiar: float
    """Nearly every labelled row has another at least this similar."""
    with_tools: bool
    report: dict[str, Any]

    @property
    def exemplars(self) -> list[Row]:
        """The best single model's, which a stronger model is shown too."""
        return self.panel.labelled.fixed if self.baseline.exemplars == "fixed" else []

    @cached_property
    def digest(self) -> str:
        embedder = self.panel.labelled.embedder
        return hashlib.sha256(json.dumps([self.entry(), embedder and embedder.name]).encode()).hexdigest()

    def covers(self, question: Question) -> bool:
        """Whether it asks for the kind of answer that was fitted. An agent's later turns do not."""
        same_shape = _shape(question.schema) == _shape(self.panel.wording.options.get("json_schema"))
        allowed = not any(answers.violation(question.schema, label.value) for label in self.panel.labels(question))
        return same_shape and allowed and not question.after and bool(question.options.get("tools")) <= self.with_tools

    def decide(self, question: Question) -> Steps[Decision]:
        case = Case(question, (yield from self.panel.labelled.around(question.text)))
        yield from self.panel.hear(case, self.policy.voters)
        if (decision := self.conclude(case)) is None:
            raise case.errors[0]
        return decision

    def conclude(self, case: Case) -> Decision | None:
        """None if no voter had anything to say."""
        voters = self.policy.voters
        answer, confidence = self.policy.choose(self.panel, case, self.policy.parts(self.panel, case))
        heard = any(case.written.get(voter) or case.scored.get(voter) or not voter.models for voter in voters)
        if answer is None or not heard:
            return None
        if case.around.near and (nearest := max(0.0, case.around.similarities[0])) < self.familiar:
            confidence *= (nearest / self.familiar) ** STRANGENESS
        candidates = [answers.spell(candidate) for candidate in case.candidates(voters)]
        if (text := answers.spell(answer)) not in candidates:
            candidates.append(text)
        complete = all(map(is_lasting, case.errors))  # the weights know nothing of a voter that is down
        return Decision(
            answer, candidates, candidates.index(text), "fitted", confidence, complete, case.errors, case.usage
        )

    def entry(self) -> dict[str, Any]:
        labelled = self.panel.labelled
        return {
            "note": "This file holds the labelled rows that it was fitted on. Share it only as you would share them.",
            "scorer": self.panel.scorer,
            "policy": asdict(self.policy),
            "baseline": asdict(self.baseline),
            "familiar": self.familiar,
            "with_tools": self.with_tools,
            "shots": labelled.shots,
            "labels": labelled.labels,
            "fixed": list(map(config.row_entry, labelled.fixed)),
            "rows": list(map(config.row_entry, labelled.rows)),
            "report": self.report,
        }

    @classmethod
    def of(
        cls,
        entry: Mapping[str, Any],
        models: list[Backend],
        wording: Wording,
        options: PedalOptions,
        embedder: Embedder | None,
    ) -> Self:
        def voter(fields: Mapping[str, Any]) -> Voter:
            if max(fields["models"], default=0) >= len(models):
                raise ValueError(f"its voters need more than the {len(models)} models given")
            return Voter(fields["kind"], tuple(fields["models"]), fields["exemplars"])

        rows, fixed = ([Row(**row) for row in entry[name]] for name in ("rows", "fixed"))
        texts = [wording.of_row(row).text for row in rows]
        labelled = Labelled(rows, texts, fixed, entry["shots"], entry["labels"], embedder)
        saved = Policy(**entry["policy"])
        follows = entry["policy"]["follows"]
        policy = replace(saved, voters=tuple(map(voter, entry["policy"]["voters"])), follows=follows and voter(follows))
        panel = Panel(models, wording, labelled, entry["scorer"], options)
        return cls(panel, policy, voter(entry["baseline"]), entry["familiar"], entry["with_tools"], entry["report"])


def _shape(schema: answers.Schema) -> Hashable:
    """Titles and descriptions aside, as a framework adds them."""
    return None if schema is None else frozenset(schema.get("properties", ()))
