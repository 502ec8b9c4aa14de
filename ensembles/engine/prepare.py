"""Checking a prompt and turning it into a request. This runs in the caller's thread, and loads what it needs."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait

from ensembles.chat.conversation import Conversation
from ensembles.chat.messages import Prompt
from ensembles.engine.request import Request
from ensembles.errors import ContextOverflowError, InvalidInputError, MemberUnavailableError, RequestTimeoutError
from ensembles.members.base import Member
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco.voter import Seat

UNKNOWN_WINDOW = 2**20  # stands in for that of a server that is down


class Preparer:
    def __init__(self, members: Sequence[Member], options: EnsembleOptions) -> None:
        self._members = members
        self._options = options

    def request(self, prompt: Prompt, call: CallOptions) -> Request:
        conversation = Conversation(prompt, call)
        windows, down = self._windows(call.timeout)
        for member, window in windows.items():
            conversation.check_fits(member, window)
        prompts, seats = conversation.render(list(windows)), []
        weights = self._options.weights or [1.0] * len(self._members)
        for member, weight in zip(self._members, weights, strict=True):
            window, rendered = windows[member], prompts[member]
            if len(rendered.tokens) >= window:
                raise ContextOverflowError.of(member.name, len(rendered.tokens), window)
            if not rendered.tokens:
                raise InvalidInputError(f"The prompt is empty for {member.name}, whose tokenizer drops all of it.")
            seats.append(Seat(member, weight, rendered, window))
        request = Request(seats, self._options, call, turn := conversation.turn(prompts))
        for voter in request.decoding.voters:
            if voter.member in down:
                request.lose(voter, down[voter.member])
                continue
            try:
                voter.member.load()
            except MemberUnavailableError as error:
                request.lose(voter, error)
        if turn.opening:
            request.open_with(turn.opening)
        return request

    def _windows(self, timeout: float | None) -> tuple[dict[Member, int], dict[Member, Exception]]:
        """Every member's window, and the error of each one that is down."""
        windows = dict.fromkeys(self._members, UNKNOWN_WINDOW)
        down: dict[Member, Exception] = {}
        for member in windows:
            try:
                windows[member] = _window(member, timeout)
            except MemberUnavailableError as error:
                down[member] = error
        return windows, down


def _window(member: Member, timeout: float | None) -> int:
    """The first look at a server's window connects to it, which must not outlast the request's time limit."""
    if timeout is None or not member.connections:
        return member.window
    _ = member.vocabulary
    window: Future[int] = Future()

    def look() -> None:
        try:
            window.set_result(member.window)
        except Exception as error:
            window.set_exception(error)

    threading.Thread(target=look, daemon=True).start()
    if not wait([window], timeout).done:
        raise RequestTimeoutError.of(timeout)
    return window.result()
