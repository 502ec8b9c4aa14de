"""Finding out whether an ensemble helps on a task, and finding one that does."""

from ensembles.evaluation.experiment import evaluate
from ensembles.evaluation.tasks import load_task
from ensembles.evaluation.tuning import tune

__all__ = ["evaluate", "load_task", "tune"]
