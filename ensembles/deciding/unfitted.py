"""The stage that suits a question before any fit."""

from ensembles.backends.calls import Backend
from ensembles.deciding.method import paper_stage
from ensembles.deciding.panel import Panel
from ensembles.deciding.passages.plan import by_evidence
from ensembles.deciding.plan import Stage
from ensembles.deciding.question import Question
from ensembles.deciding.tools.lists import is_shortlisted
from ensembles.deciding.tools.plan import shortlist_stage


def unfitted_stage(question: Question, panel: Panel, judge: Backend | None) -> Stage:
    """Whichever it is, its answer is checked against any passages."""
    doubtful_below = 0.0 if question.after else panel.options.min_confidence or 0.0
    stage = paper_stage(panel, judge or panel.models[0], doubtful_below)
    if any(is_shortlisted(panel, question, model) for model in panel.models):
        return shortlist_stage(stage.voters)
    return by_evidence(stage, question, panel)
