"""The job that writes a reply: rounds, and what their text becomes."""

from collections.abc import Sequence

from ensembles.chat.turn import Turn
from ensembles.engine.job import Claim, Emit, Job, blame
from ensembles.errors import IncompleteOutputError, InvalidToolCallError, MemberUnavailableError
from ensembles.members.base import Prediction, Query
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco.decoding import Decoding
from ensembles.ptoco.logprobs import openai_logprobs, round_logprobs
from ensembles.ptoco.solo import Solo
from ensembles.ptoco.state import MemberSetup
from ensembles.reply import Chunk, Dropout, MemberUsage, Reply, Usage


class Decode(Job[Reply]):
    def __init__(self, setups: Sequence[MemberSetup], ensemble: EnsembleOptions, call: CallOptions, turn: Turn) -> None:
        self._decoding = (Solo if len(setups) == 1 else Decoding)(setups, ensemble, call, turn.grammar)
        self._states = {state.sequence: state for state in self._decoding.states if state.present}
        self.claims = {
            sequence: Claim(state.member, min(state.context.prompt_length + call.max_tokens, state.window))
            for sequence, state in self._states.items()
        }
        self._call, self._turn = call, turn
        self._carry_on = ensemble.on_member_error == "continue"
        self._unsent = self._decoding.write(turn.opening) if turn.opening else ""
        self._dropped: list[Dropout] = []

    def advance(self, emit: Emit, draft_limit: int) -> list[Query]:
        while not (self._turn.stopped or self._decoding.finish_reason):
            if queries := self._decoding.queries(draft_limit):
                return [query for _, query in queries]
            chunk, self._unsent = self._turn.feed(self._unsent + self._decoding.play()), ""
            if chunk.text or chunk.reasoning:
                emit(chunk)
        return []

    def receive(self, sequence: int, prediction: Prediction) -> None:
        self._states[sequence].receive(prediction)

    def drop_member(self, sequence: int, error: Exception) -> None:
        state = self._states[sequence]
        state.present, state.carried, error = False, {}, blame(state.member, error)
        others_remain = any(other.present for other in self._states.values())
        if not (self._carry_on and others_remain and isinstance(error, MemberUnavailableError)):
            raise error
        self._dropped.append(Dropout(state.member.name, self._decoding.rounds, str(error)))

    def result(self, emit: Emit) -> Reply:
        decoding, last = self._decoding, self._turn.feed(self._unsent, final=True)
        cut = decoding.finish_reason == "length" and not self._turn.stopped
        members = [MemberUsage(s.member.name, s.context.prompt_length, s.context.written) for s in decoding.states]
        usage = Usage(members[0].input_tokens, members[0].output_tokens)
        try:
            content, logprobs = self._turn.content(cut=cut), None
        except IncompleteOutputError as error:
            error.usage = usage
            raise
        if decoding.odds is not None:
            logprobs = openai_logprobs(decoding.odds, content.start, len(content.text), self._call.top_logprobs)
        is_unfinished = cut and not self._turn.repeats
        reply = Reply(
            text=content.text,
            finish_reason="length" if is_unfinished else "tool_calls" if content.tool_calls else "stop",
            usage=usage,
            reasoning=content.reasoning,
            tool_calls=content.tool_calls,
            agreement=decoding.agreement,
            members=members,
            dropped=self._dropped,
            trace=decoding.trace,
            logprobs=logprobs,
            round_logprobs=round_logprobs(decoding.odds or [], content.start),
        )
        if content.invalid_calls:
            raise InvalidToolCallError.of(content.invalid_calls, reply)
        emit(Chunk(last.text, last.reasoning, reply))
        return reply
