"""What /metrics shows."""

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ensembles.engine.worker import WORKER
from ensembles.members.base import Member
from ensembles.reply import Usage
from ensembles.server.served import Ending

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_SHARES = [tenths / 10 for tenths in range(1, 11)]


class Metrics:
    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("ensembles_requests", "Completions and errors, by status.", ["status"], registry=own)
        self.first_text = Histogram(
            "ensembles_first_text_seconds", "Until a choice's first text.", buckets=_SECONDS, registry=own
        )
        self.confidence = Histogram("ensembles_confidence", "Of a Pedal's answers.", buckets=_SHARES, registry=own)
        self._agreement = Histogram("ensembles_agreement", "Of a PToco's replies.", buckets=_SHARES, registry=own)
        self._seconds = Histogram(
            "ensembles_request_seconds", "Until a whole response.", buckets=_SECONDS, registry=own
        )
        self._tokens = Counter("ensembles_tokens", "As in usage.", ["kind"], registry=own)
        self._dropped = Counter("ensembles_dropped", "Choices made without a member.", ["member"], registry=own)
        self._jobs = Gauge("ensembles_jobs", "Jobs in the engine.", ["state"], registry=own)
        self._cache = Gauge("ensembles_cache_tokens", "A member's cache.", ["member", "kind"], registry=own)

    def chosen(self, ending: Ending) -> None:
        for name, histogram in (("agreement", self._agreement), ("confidence", self.confidence)):
            if ending.extras.get(name) is not None:
                histogram.observe(ending.extras[name])
        for member in ending.extras["dropped"] or ():
            self._dropped.labels(member).inc()

    def answered(self, seconds: float, usage: Usage) -> None:
        self.requests.labels(200).inc()
        self._seconds.observe(seconds)
        self._tokens.labels("prompt").inc(usage.input_tokens)
        self._tokens.labels("completion").inc(usage.output_tokens)

    def page(self) -> bytes:
        admission = WORKER.scheduler.admission
        jobs, running = set(admission.tickets()), set(admission.running())
        self._jobs.labels("running").set(len(running))
        self._jobs.labels("waiting").set(len(jobs - running))
        for number, member in enumerate(self._members, 1):
            if (planner := member.planner).capacity is not None:
                self._cache.labels(number, "capacity").set(planner.capacity)
                self._cache.labels(number, "reserved").set(sum([*planner.admitted.values()]))
                self._cache.labels(number, "cached").set(planner.cached)
        return generate_latest(self._registry)
