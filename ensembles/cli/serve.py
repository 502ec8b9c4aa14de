"""`ensembles serve`."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ensembles.cli import terminal
from ensembles.cli.flags import Weights
from ensembles.cli.models import Voting
from ensembles.errors import InvalidInputError
from ensembles.learning.options import Learning
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco


def serve(
    models: Voting,
    learn: Annotated[
        Path | None, Option(help="A folder in which to learn from --escalate-to. It needs --min-accuracy too.")
    ] = None,
    share_examples: Annotated[
        bool, Option("--share-examples", help="With --learn: show the model other users' rows as exemplars.")
    ] = False,
    weights: Weights = None,
    host: Annotated[str, Option(help="0.0.0.0 lets other machines in, and needs a key.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    api_key: Annotated[str | None, Option(envvar="ENSEMBLES_API_KEY", help="Guards all but /health.")] = None,
    no_api_key: Annotated[bool, Option("--no-api-key", help="Let other machines in without a key.")] = False,
    name: Annotated[str | None, Option(help="The model that requests must name. Without it, any will do.")] = None,
    allow_host: Annotated[
        list[str] | None, Option(help="A name besides localhost that clients reach it by. Repeat for each.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(help="A site whose pages may call it, such as http://localhost:3000. Repeat for each.")
    ] = None,
    max_tokens: Annotated[int, Option(help="The most that a request may ask for.")] = 8192,
    max_running: Annotated[int | None, Option(help="Requests under way at once. Default: 64.")] = None,
    max_queue: Annotated[int | None, Option(help="Requests that may wait. Default: 1024.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a reply, queueing included.")] = None,
    grace: Annotated[float, Option(help="Seconds for running requests to finish after SIGTERM.")] = 25.0,
) -> None:
    """Serve the ensemble, or a fitted file, to any OpenAI client.

    With several --config files, a request's model picks one by the file's name without its extension.
    """
    try:
        from ensembles.server.app import Settings
        from ensembles.server.guard import is_public
        from ensembles.server.process import Server
    except ModuleNotFoundError as error:
        raise InvalidInputError(f"Serving needs {error.name}. Install the extra: llm-ensembles[server].") from None
    if api_key is not None and not re.fullmatch("[!-~]+", api_key := api_key.strip()):
        raise InvalidInputError("The API key is empty, or has a space or a character that a header cannot hold.")
    if api_key and no_api_key:
        raise InvalidInputError("There is an API key, and also --no-api-key. Leave one out.")
    if is_public(host) and not (api_key or no_api_key):
        raise InvalidInputError(
            f"Anyone who can reach this machine could use a server on {host!r}. Set ENSEMBLES_API_KEY or --api-key, "
            "or pass --no-api-key if that is what you want."
        )
    if share_examples and not learn:
        raise InvalidInputError("--share-examples is about the rows that are learned. Name their folder with --learn.")
    settings = Settings.of(
        {
            "any_name": name is None,
            "api_key": api_key,
            "allow_host": allow_host or [],
            "allow_origin": allow_origin or [],
            "max_tokens": max_tokens,
            "timeout": timeout,
            "grace": grace,
        }
    )
    limits = {key: n for key, n in (("max_running", max_running), ("max_queue", max_queue)) if n is not None}
    learning = {"learn": Learning(learn, share_examples=share_examples)} if learn else {}
    ensembles = _ensembles(_by_name(models, name), weights, limits, learning)
    server = Server(ensembles, settings, host, port)
    if not api_key and "*" in settings.allow_origin:
        terminal.warn([f"Any web page that you visit can use {server.url}. List the origins, or set a key."])
    server.load_and_run(_show, lambda: terminal.say(f"Ready at {server.url}/v1", "green", stderr=True))


def _by_name(models: Voting, name: str | None) -> dict[str, Voting]:
    """The flags of each model that is served."""
    files = models.configs or []
    if len(files) <= 1:
        if name == "":
            raise InvalidInputError("--name is empty.")
        return {name or "ensemble": models}
    if name is not None:
        raise InvalidInputError("--name is for a single model. Several are named after their files.")
    if models.models:
        raise InvalidInputError("Name the models with -m MODEL, or with several --config files; not both.")
    named: dict[str, Voting] = {}
    for file in files:
        if file.stem in named:
            raise InvalidInputError(f"{named[file.stem].config} and {file} would both be {file.stem!r}. Rename one.")
        named[file.stem] = dataclasses.replace(models, configs=[file])
    return named


def _ensembles(
    named: dict[str, Voting], weights: list[float] | None, limits: dict[str, int], learning: dict[str, Any]
) -> dict[str, PToco | Pedal]:
    """A flag applies to every model of the kind that it is for, and is refused if there is none."""
    if len(named) > 1 and (weights or learning):
        flag = "--weight" if weights else "--learn"
        raise InvalidInputError(f"{flag} is for a single model. With several, each file must hold its own.")
    ensembles: dict[str, PToco | Pedal] = {}
    has_ptoco = False
    for name, models in named.items():
        if learning and not (models.models or models.config):  # it learns from the rows alone
            ensembles[name] = Pedal(None, **models.options(), **learning)
        elif models.is_ptoco:
            has_ptoco, ensemble = True, models.ensemble(weights)
            ensemble = ensemble.with_members(ensemble.members, **limits) if limits else ensemble
            ensembles[name] = models.pedal(ensemble, **learning) if learning or models.needs_confidence else ensemble
        else:
            try:
                ensembles[name] = models.pedal(**learning)
            except InvalidInputError as error:
                is_named = not models.config or str(models.config) in str(error)
                raise error if is_named else InvalidInputError(f"{models.config}: {error}") from None

    if not has_ptoco and (weights or limits):
        raise InvalidInputError("A Pedal votes on answers, so it takes no weights or queue limits.")
    if not any(isinstance(ensemble, Pedal) for ensemble in ensembles.values()):
        models.refuse_options()
    return ensembles


def _show(stage: str, done: int, total: int) -> None:
    if not done:
        terminal.say(f"{stage}...", "dim", stderr=True)
