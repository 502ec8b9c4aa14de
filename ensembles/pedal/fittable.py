"""The ways to fit a `Pedal`. Each returns a new one."""

import os
import warnings
from abc import ABC, abstractmethod
from typing import Any, Literal, Self

from ensembles.backends.calls import Backend
from ensembles.backends.embedding import EmbedderLike
from ensembles.backends.kinds import ModelLike
from ensembles.deciding.cascade import Cascade
from ensembles.deciding.options import PedalOptions
from ensembles.deciding.panel import Panel
from ensembles.errors import InvalidInputError
from ensembles.fitting.cascade import fit_cascade
from ensembles.fitting.fit import FitOptions, Rows, fit
from ensembles.fitting.fitted import Fitted
from ensembles.fitting.teacher import fit_taught
from ensembles.pedal.asking import Asking
from ensembles.pedal.nested import as_model
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress
from ensembles.scoring.scorers import ScorerLike


class Fittable(ABC):
    options: PedalOptions
    fitted: Fitted | None
    cascade: Cascade | None
    escalate_to: Backend | None
    second_opinions: list[Backend]
    _panel: Panel

    @abstractmethod
    def _with(self, fit: Fitted | Cascade | None, **arguments: Any) -> Self: ...

    def fit(
        self,
        rows: Rows,
        scorer: ScorerLike = None,
        *,
        max_loss: float | None = None,
        holdout: float | Rows | None = None,
        embedder: EmbedderLike | Literal["auto"] | None = "auto",
        nearest: bool = True,
        max_tried: int | None = None,
        teacher: ModelLike | Asking | None = None,
        max_teacher_calls: int | None = None,
        journal: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """A new Pedal with the voters and weights that suit labelled rows, and a `report` on some that were set aside.

        Args:
            rows: A file, or dicts, with `question`, `answer` and the prompt's other variables.
            scorer: A scorer's name, or a function of an output and the expected answer. The default suits the answers.
            max_loss: Choose instead the cheapest stages that lose at most this share of right answers, such as 0.01,
                against `escalate_to` alone. The rows then need no answers, and each is held out in its turn.
            holdout: The share of the rows to report on, or those rows. The default is 30%, up to 2,000.
            embedder: A sentence-transformers model or a function from texts to vectors, for finding the nearest rows.
                "auto" takes one for the rows' language, and None does without.
            nearest: Whether to try the nearest rows as exemplars, whose prompts cannot be cached.
            max_tried: How many rows the voters are tried on. The default is 200, or 1,000 without a model.
            teacher: A stronger model, a function or another Pedal, which answers the rows that have no answer.
            max_teacher_calls: The most questions to ask it, the most useful first. The default is all of them.
            journal: A file that keeps every call, so that a fit that is run again asks only what is new.
            progress: Called with a stage, how much of it is done, and how much there is.
        """
        if self.options.layout != "turns":
            raise InvalidInputError('fit shows exemplars as turns, so it does not take layout="text".')
        if self.second_opinions:
            raise InvalidInputError("fit decides what each model's opinion is worth. List second_opinions in models.")
        if self.fitted:
            warnings.warn(
                f"fit starts afresh, without the {len(self.labelled)} rows fitted before. To add rows, use update.",
                stacklevel=2,
            )
        how: dict[str, Any] = {"holdout": holdout, "embedder": embedder, "nearest": nearest, "max_tried": max_tried}
        how |= {"max_teacher_calls": max_teacher_calls, "journal": journal, "progress": progress}
        options = FitOptions.of(how | {"is_cascade": self._is_cascade})
        if max_loss is not None:
            unused: dict[str, Any] = {"embedder": embedder not in ("auto", None), "max_tried": max_tried}
            unused |= {
                "teacher": teacher,
                "max_teacher_calls": max_teacher_calls,
                "early_stop": self.options.early_stop,
            }
            unused |= {"min_accuracy": self.options.min_accuracy, "method": self.options.method == "usc"}
            for name in (name for name, is_set in unused.items() if is_set):
                raise InvalidInputError(f"max_loss asks each model once for a row, and has no use for {name}.")
            cascade = fit_cascade(self._panel, self.escalate_to, rows, scorer, options, max_loss)
            return self._with(cascade, min_confidence=None)
        if teacher is not None:
            return self._with(fit_taught(self._panel, rows, scorer, options, as_model(teacher)))
        if max_teacher_calls is not None:
            raise InvalidInputError("max_teacher_calls limits the calls to a teacher. Pass teacher too.")
        return self._with(fit(self._panel, rows, scorer, options))

    def update(
        self,
        rows: Rows,
        scorer: ScorerLike = None,
        *,
        holdout: float | Rows | None = None,
        max_tried: int | None = None,
        journal: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """A new Pedal that knows the fitted rows and these too. The models are asked only about what is new.

        Args:
            rows: As for `fit`. They may bring new labels, and one that repeats an old question corrects its answer.
            scorer: Needed only if the fit was scored by a function and has since been loaded from a file.
            holdout, max_tried, journal, progress: As for `fit`. No old row changes sides.
        """
        if self.cascade:
            raise InvalidInputError("A cascade keeps no rows. Fit it on all of them, with the same journal.")
        if self.fitted is None:
            raise InvalidInputError("update adds rows to a fitted Pedal. Call fit first.")
        how = {"holdout": holdout, "max_tried": max_tried, "journal": journal, "progress": progress}
        how["is_cascade"] = self._is_cascade
        return self._with(
            fit(self._panel, rows, self.fitted.scorer_for_update(scorer), FitOptions.of(how), self.fitted)
        )

    @property
    def report(self) -> dict[str, Any] | None:
        """How `fit` chose, and how the choice did on rows that it never saw."""
        return self._fit.report if self._fit else None

    @property
    def _fit(self) -> Fitted | Cascade | None:
        return self.fitted or self.cascade

    @property
    def _is_cascade(self) -> bool:
        return self.escalate_to is not None and not self.options.learn

    @property
    def labelled(self) -> list[Row]:
        """The rows that it was fitted and tested on, which a saved file holds."""
        return self.fitted.panel.labelled.rows if self.fitted else []
