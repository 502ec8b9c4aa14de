"""PEDAL: sections 3.1 and 3.2 of the paper, and its baselines from section 4.2."""

from collections.abc import Sequence

from ensembles.backends.calls import Backend
from ensembles.deciding.combiners.judge import Judge
from ensembles.deciding.combiners.majority import Majority
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage, all_at_once
from ensembles.deciding.voters.generate import USC_TEMPERATURE, Generate


def paper_stage(panel: Panel, judge: Backend, min_confidence: float) -> Stage:
    """3.1: a candidate from each model under each exemplar set. 3.2: the most consistent of them wins."""
    options = panel.options
    voters = [voter for number in range(len(panel.layout.sets)) for voter in _under_set(panel, number)]
    majority = Majority(Judge(judge), counts_texts=options.layout == "turns", min_confidence=min_confidence)
    return Stage(tuple(voters), majority, schedule=majority.while_open if options.early_stop else all_at_once)


def _under_set(panel: Panel, number: int) -> Sequence[Generate]:
    """PEDAL decodes greedily, and gets its variety from the exemplars. USC gets it from sampling."""
    options, models = panel.options, range(len(panel.models))
    if options.method == "pedal" and len(models) == len(panel.layout.sets) == 1:
        return [Generate((0,), number, temperature=None)]  # there is nothing to compare it with
    if options.method != "usc":
        return [Generate((model,), number) for model in models]
    temperature, seed = options.temperature or USC_TEMPERATURE, options.seed * options.n_prompts + number
    return [Generate((model,), number, temperature, seed) for model in models]
