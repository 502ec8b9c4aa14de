"""`ensembles ask`."""

from typing import Annotated, Any

from typer import Argument, Option

from ensembles.backends.streaming import Piece
from ensembles.cli import terminal
from ensembles.cli.flags import Weights
from ensembles.cli.models import Voting
from ensembles.deciding.decision import Decision
from ensembles.errors import InvalidInputError
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.files import fields_of
from ensembles.scoring.values import as_text


def ask(
    models: Voting,
    prompt: Annotated[str, Argument(help="Without it, standard input is read.", show_default=False)] = "-",
    system: Annotated[str | None, Option(help="Your system prompt.")] = None,
    weights: Weights = None,
    max_tokens: Annotated[int | None, Option(help="Default: 256.")] = None,
    temperature: float = 0.0,
    seed: int | None = None,
    stop: Annotated[list[str] | None, Option(help="End at this text. Repeatable.")] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the prompt as it is, with no chat template.")] = False,
    trace: Annotated[bool, Option("--trace", help="Then show each round's ballots, or a Pedal's candidates.")] = False,
    variables: Annotated[
        list[str] | None, Option("--var", help="NAME=TEXT, for a fitted file's prompt template. Repeatable.")
    ] = None,
) -> None:
    """Stream the ensemble's answer, or give a Pedal's answer and its confidence."""
    if prompt == "-":
        prompt = terminal.read_prompt()
    sampling = {"temperature": temperature or None, "seed": seed, "stop": stop or None, "max_tokens": max_tokens}
    options = {name: value for name, value in sampling.items() if value is not None}
    if models.in_file and (weights or raw or options or system is not None):
        raise InvalidInputError(
            "A fitted file is asked as it was fitted. Pass only the question, a threshold, --var and --trace."
        )
    if variables and not models.in_file:
        raise InvalidInputError("--var fills a fitted file's prompt template. Pass that file with --config.")
    if not models.is_ptoco or models.needs_confidence:
        if weights or raw:
            raise InvalidInputError("--weight and --raw are for local models that vote on tokens, and nothing else.")
        with models.pedal(**({"system": system} if system else {})) as pedal:
            _decide(pedal, prompt, variables or [], options, trace)
        return
    models.refuse_options()
    if system and raw:
        raise InvalidInputError("--raw uses no chat template, so it has no place for --system. Put it in the prompt.")
    messages: list[dict[str, Any]] = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    with models.ensemble(weights) as ensemble:
        for chunk in ensemble.stream(messages if system else prompt, raw=raw, trace=trace, **options):
            terminal.say(chunk.reasoning, "dim", end="", stderr=True)
            terminal.write(chunk.text + ("\n" if chunk.reply else ""))
            if chunk.reply and chunk.reply.trace:
                terminal.show_trace([member.name for member in ensemble.members], chunk.reply.trace)


def _decide(pedal: Pedal, question: str, assignments: list[str], options: dict[str, Any], trace: bool) -> None:
    if not all("=" in assignment for assignment in assignments):
        raise InvalidInputError("Write --var as NAME=TEXT.")
    variables = dict(assignment.split("=", 1) for assignment in assignments)
    # The question fills whichever one variable is left, since a template need not call it {question}.
    left = [name for name in fields_of(pedal.options.prompt) if name not in variables]
    variables[left[0] if len(left) == 1 else "question"] = question
    has_streamed = False
    for decision in pedal.run_streaming(pedal.steps(variables.pop("question", None), variables, options)):
        if isinstance(decision, Piece):
            has_streamed = has_streamed or bool(decision.text)
            terminal.say(decision.reasoning, "dim", end="", stderr=True)
            terminal.write(decision.text)
    assert isinstance(decision, Decision)
    terminal.write(as_text(decision.tool_calls or ("" if has_streamed else decision.text)) + "\n")
    kind = "Confidence" if decision.calibrated else "Confidence, uncalibrated"
    confidence = f"{kind}: {decision.confidence:.0%}" if decision.informed else "Confidence: nothing informs it"
    terminal.say(confidence + (f". Cost: ${decision.cost:.6f}" if decision.cost else ""), "dim", stderr=True)
    for claim in decision.claims:
        if claim.verdict != "supported":
            terminal.say(f"{claim.verdict.capitalize()}: {claim.text}", "yellow", stderr=True)
    for candidate in decision.candidates if trace else ():
        terminal.say(f"Candidate: {candidate}", "dim", stderr=True)
