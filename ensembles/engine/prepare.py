"""Checking a prompt and turning it into a job. This takes time, so it is kept off the scheduler's thread."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import partial

from ensembles.chat.conversation import Conversation
from ensembles.chat.messages import Prompt
from ensembles.chat.templates import Rendered
from ensembles.engine.decode import Decode
from ensembles.engine.lane import in_background
from ensembles.engine.score import Scoring
from ensembles.errors import ContextOverflowError, InvalidInputError, MemberUnavailableError, RequestTimeoutError
from ensembles.members.base import Member
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco.state import MemberSetup
from ensembles.runtime.forks import renew_after_fork

UNKNOWN_WINDOW = 2**20  # stands in for that of a member that is down or has no say


class Preparer:
    def __init__(self, members: Sequence[Member], options: EnsembleOptions) -> None:
        self._options = options
        self._weighted = list(zip(members, options.weights or [1.0] * len(members), strict=True))
        self.voting = list(dict.fromkeys(member for member, weight in self._weighted if weight))
        """Of the others, only the tokenizer is used, to count."""
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._overdue: dict[Member, Future[int]] = {}  # one request has waited for these in vain, so no other does

    def decode(self, prompt: Prompt, call: CallOptions) -> Decode:
        conversation = Conversation(prompt, call)
        windows, down = self._windows(call.timeout)
        setups = self._setups(conversation, windows)
        turn = conversation.turn({setup.member: setup.prompt for setup in setups if setup.weight})
        job = Decode(setups, self._options, call, turn)
        for sequence, claim in list(job.claims.items()):
            if claim.member in down:
                job.drop_member(sequence, down[claim.member])
                del job.claims[sequence]
        return job

    def score(self, prompt: Prompt, continuations: Sequence[str], end: bool, call: CallOptions) -> Scoring:
        for member in self.voting:
            if not member.can_score:
                raise InvalidInputError(f"{member.name} cannot score a given text. Use a model in this process.")
        if unused := call.changed() - CallOptions.FOR_THE_PROMPT - {"timeout"}:
            raise InvalidInputError(f"Scoring writes nothing, so it would ignore {min(unused)}. Leave it out.")
        texts = _encoded(continuations)
        setups = self._setups(Conversation(prompt, call), {member: member.window for member in self.voting})
        return Scoring(setups, texts, end)

    def render(self, conversation: Conversation) -> dict[Member, Rendered]:
        prompts = conversation.render(self.voting)
        for member, _ in self._weighted:
            if member not in prompts:
                prompts |= conversation.render([member])
        return prompts

    def _setups(self, conversation: Conversation, windows: dict[Member, int]) -> list[MemberSetup]:
        for member in self.voting:
            conversation.check_fits(member, windows.get(member, UNKNOWN_WINDOW))
        prompts = self.render(conversation)
        setups = [MemberSetup(m, weight, prompts[m], windows.get(m, UNKNOWN_WINDOW)) for m, weight in self._weighted]
        for setup in setups:
            if len(setup.prompt.tokens) >= setup.window:
                raise ContextOverflowError.of(setup.member.name, len(setup.prompt.tokens), setup.window)
            if not setup.prompt.tokens:
                raise InvalidInputError(
                    f"The prompt is empty for {setup.member.name}, whose tokenizer drops all of it."
                )
        return setups

    def _windows(self, timeout: float | None) -> tuple[dict[Member, int], dict[Member, Exception]]:
        """The window of each member that is up, and the error of each that is down.

        A server's window may take a connection. Those are made at once, and within the time limit; or within half
        of it if the others can go on alone.
        """
        carry_on = self._options.on_member_error == "continue" and len(self.voting) > 1
        for member in self.voting:
            _ = member.vocabulary  # loading does not count
        overdue = {member: look for member, look in self._overdue.items() if not look.done()}
        servers = [member for member in self.voting if member.remote and member not in overdue]
        looks = {member: in_background(partial(getattr, member, "window")) for member in servers}
        if wait(looks.values(), timeout and (timeout / 2 if carry_on else timeout)).not_done:
            if not carry_on:
                raise RequestTimeoutError.of(timeout)
            self._overdue = overdue = overdue | {member: look for member, look in looks.items() if not look.done()}
        windows, down = {}, dict[Member, Exception]()
        for member in self.voting:
            try:
                if member in overdue:
                    raise MemberUnavailableError("the server has not answered in time")
                windows[member] = looks[member].result() if member in looks else member.window
            except MemberUnavailableError as error:
                down[member] = error
        return windows, down


def _encoded(continuations: Sequence[str]) -> list[bytes]:
    try:
        if isinstance(continuations, str):
            raise TypeError("got one string")
        return [str.encode(text) for text in continuations]
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidInputError(f"continuations is a list of strings in valid Unicode: {error}.") from None
