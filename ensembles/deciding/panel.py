"""What a Pedal's voters draw on: the models, the layout of their prompts, and any labelled rows."""

from collections.abc import Hashable, Sequence
from functools import cached_property

from ensembles.backends.calls import Backend, Completion
from ensembles.backends.embedding import embedders_for
from ensembles.backends.local import Local
from ensembles.backends.reranker import MS_MARCO, Reranker
from ensembles.claims.checkers import Checker
from ensembles.deciding import answers
from ensembles.deciding.labelled import Labelled
from ensembles.deciding.layouts import Layout
from ensembles.deciding.options import PedalOptions
from ensembles.ptoco.ensemble import PToco
from ensembles.scoring.labels import in_order
from ensembles.scoring.scorers import SCORERS
from ensembles.scoring.values import canonical


class Panel:
    """`scorer` names the one that reads answers. Before a fit there is none, and there are no `labelled` rows."""

    def __init__(
        self,
        models: Sequence[Backend],
        layout: Layout,
        options: PedalOptions,
        labelled: Labelled | None = None,
        scorer: str | None = None,
    ) -> None:
        self.models, self.layout, self.options, self.scorer = models, layout, options, scorer
        self.labelled = labelled or Labelled()
        self.tool_embedders = embedders_for(options.tool_embedder or self.labelled.embedder)
        self.checks_prompt = options.checker is True
        """Whether a reply that has no passages is checked against its prompt."""
        self.row_keys: dict[Hashable, Hashable] = {}
        """A cache of how the labelled rows' answers read."""
        self._ensembles: dict[tuple[int, ...], Local] = {}

    def with_rows(self, labelled: Labelled, scorer: str | None) -> "Panel":
        return Panel(self.models, self.layout, self.options, labelled, scorer)

    @cached_property
    def reranker(self) -> Reranker:
        return Reranker(self.options.reranker or MS_MARCO)

    @cached_property
    def truncating_reranker(self) -> Reranker:
        return Reranker(self.reranker.source, reads_all=False)

    @cached_property
    def checker(self) -> Checker:
        return Checker(self.options.checker)

    @cached_property
    def labels(self) -> dict[Hashable, Completion]:
        """Every possible answer by its key, if the answers are a closed set."""
        labels: dict[Hashable, Completion] = {}
        for label in () if self.scorer == "set" else map(self.written, self.labelled.labels):
            labels.setdefault(self.key(label), label)
        return labels

    @cached_property
    def label_keys(self) -> dict[str, Hashable]:
        return {label.text: key for key, label in self.labels.items()}

    @cached_property
    def label_names(self) -> dict[Hashable, str]:
        return {key: answers.label_name(answers.output(label)) for key, label in self.labels.items()}

    def written(self, answer: object) -> Completion:
        return answers.written(answer, self.options.json_schema)

    def key(self, completion: Completion) -> Hashable:
        """Equal for answers that say the same."""
        schema, extract, read = self.options.json_schema, self.options.extractor, None
        try:
            if extract:
                read = extract(completion.text)
            elif self.scorer:
                read = SCORERS[self.scorer].read(in_order(answers.output(completion), schema))
        except Exception:  # the user's function may fail where there is no answer
            read = None
        if read is None:
            return answers.key(completion, schema)
        return canonical(read) if isinstance(read, list) else read

    def backend(self, models: tuple[int, ...]) -> Backend:
        """One of the models, or the PToco of several local ones."""
        if len(models) == 1:
            return self.models[models[0]]
        if models not in self._ensembles:
            chosen = [model for index in models if isinstance(model := self.models[index], Local)]
            members = [member for model in chosen for member in model.ensemble.members]
            self._ensembles[models] = Local(PToco(members), chosen[0].defaults)
        return self._ensembles[models]

    def close(self) -> None:
        if "checker" in vars(self):
            self.checker.close()
        for backend in filter(None, [*self._ensembles.values(), self.labelled.embedder, *self.tool_embedders]):
            backend.close()
