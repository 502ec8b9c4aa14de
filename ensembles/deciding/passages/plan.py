"""The stage for a question that has evidence, before any fit."""

from dataclasses import replace

from ensembles.deciding.combiners.supported import Supported
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.question import Question
from ensembles.deciding.voters.passages import PassageVoter, Reader


def by_evidence(paper: Stage, question: Question, panel: Panel) -> Stage:
    """In place of the paper's stage. A user who has set up the paper's method keeps it, unless they ask for both."""
    options = panel.options
    is_paper = "method" in options.model_fields_set or options.extract_answer or options.selection_prompt
    if question.passages is not None and (options.passages or not is_paper):
        return Stage(tuple(_voter(panel, model) for model in range(len(panel.models))), Supported(paper.combiner))
    if panel.checks_prompt and not is_paper and options.layout == "turns":
        return replace(paper, combiner=Supported(paper.combiner))
    return paper


def _voter(panel: Panel, model: int) -> Reader:
    """The passages vote if the user names their variable or, for a model that is not paid by the call, a reranker."""
    if panel.options.passages or (panel.options.reranker and panel.models[model].is_local):
        return PassageVoter((model,), 0)
    return Reader((model,), 0, temperature=None if len(panel.models) == 1 else 0.0)
