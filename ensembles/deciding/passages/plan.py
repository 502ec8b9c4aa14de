"""The stage for a question that comes with passages, before any fit."""

from ensembles.deciding.combiners.weighted import Weighted
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.question import Question
from ensembles.deciding.voters.passages import PassageVoter, Reader


def votes_on_passages(question: Question, panel: Panel) -> bool:
    """A user who has set up the paper's method keeps it, unless they ask for both."""
    options = panel.options
    is_paper = "method" in options.model_fields_set or options.extract_answer or options.selection_prompt
    return question.passages is not None and bool(options.passages or not is_paper)


def passages_stage(panel: Panel) -> Stage:
    """One voter for each model, all with an equal say."""
    voters = [
        (PassageVoter if PassageVoter.suits(panel, model) else Reader)((model,), 0)
        for model in range(len(panel.models))
    ]
    weights = {name: weight / len(voters) for voter in voters for name, weight in voter.prior.items()}
    return Stage(tuple(voters), Weighted(weights))
