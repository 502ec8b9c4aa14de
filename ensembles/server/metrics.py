"""What /metrics shows."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ensembles.engine.worker import WORKER
from ensembles.errors import InvalidInputError
from ensembles.reply import Usage
from ensembles.server.served import Served

logger = logging.getLogger(__name__)

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_SHARES = [tenths / 10 for tenths in range(1, 11)]
_LEARNED = {
    "questions": "Questions asked of a Pedal that learns.",
    "local": "Those answered without the teacher, which are the calls saved.",
    "local_share": "The share answered without the teacher.",
    "teacher_calls": "Those that went to the teacher.",
    "checked": "Random checks of answers that would have been local.",
    "tokens_saved": "An estimate of the teacher's tokens that local answers saved.",
    "dollars_saved": "The same in dollars, where the teacher has a price.",
}


class Metrics:
    def __init__(self, models: Mapping[str, Served]) -> None:
        self._models = models
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("ensembles_requests", "Completions and errors, by status.", ["status"], registry=own)
        self.first_text = self._histogram("first_text_seconds", "Until a choice's first text.", _SECONDS)
        self.seconds = self._histogram("request_seconds", "Until a whole response.", _SECONDS)
        self.confidence = self._histogram("confidence", "Of a Pedal's answers.", _SHARES)
        self.agreement = self._histogram("agreement", "Of a PToco's replies.", _SHARES)
        self.tokens = Counter("ensembles_tokens", "As in usage.", ["model", "kind"], registry=own)
        self.dropped = Counter("ensembles_dropped", "Choices made without a member.", ["model", "member"], registry=own)
        self.dollars = Counter("ensembles_dollars", "Of the calls with a price.", ["model", "called"], registry=own)
        self.calls = Counter("ensembles_calls", "A Pedal's calls.", ["model", "called", "priced"], registry=own)
        self._jobs = Gauge("ensembles_jobs", "Jobs in the engine.", ["state"], registry=own)
        self._cache = Gauge("ensembles_cache_tokens", "A member's cache.", ["model", "member", "kind"], registry=own)

    def page(self) -> bytes:
        admission = WORKER.scheduler.admission
        jobs, running = set(admission.tickets()), set(admission.running())
        self._jobs.labels("running").set(len(running))
        self._jobs.labels("waiting").set(len(jobs - running))
        for model, served in self._models.items():
            for number, member in enumerate(served.members, 1):
                planner = member.planner
                if planner.capacity is not None:
                    self._cache.labels(model, number, "capacity").set(planner.capacity)
                    self._cache.labels(model, number, "reserved").set(sum([*planner.admitted.values()]))
                    self._cache.labels(model, number, "cached").set(planner.cached)
        return generate_latest(self._registry)

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float]) -> Histogram:
        return Histogram(f"ensembles_{name}", meaning, ["model"], buckets=buckets, registry=self._registry)


class LearningMetrics(Collector):
    """The figures of each learning folder. They count the work of every process that uses it, so they are gauges."""

    def __init__(self, models: Mapping[str, Served]) -> None:
        self._models = models
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def page(self) -> bytes:
        """It reads the disk."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = {name: _learned_gauge(name, meaning, "span") for name, meaning in _LEARNED.items()}
        agreement = _learned_gauge("agreement", "With the teacher on the checks, and its interval.", "span", "kind")
        rows = _learned_gauge("rows", "Rows in the folder.")
        for model, served in self._models.items():
            try:
                report = served.learned()
            except (OSError, InvalidInputError) as error:  # the other metrics are needed most when a disk fails
                logger.warning("The metrics lack what %s has learned: %s", model, error)
                continue
            if report is None:
                continue
            rows.add_metric([model], report["rows"])
            for span in ("all", "recent"):
                for name, gauge in gauges.items():
                    if report[span][name] is not None:
                        gauge.add_metric([model, span], report[span][name])
                for kind, share in (report[span]["agreement"] or {}).items():
                    agreement.add_metric([model, span, kind], share)
        return (gauge for gauge in (*gauges.values(), agreement, rows) if gauge.samples)


def _learned_gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"ensembles_learned_{name}", meaning, labels=["model", *labels])


class ModelMetrics:
    """What the requests to one model add to the metrics."""

    def __init__(self, metrics: Metrics, model: str) -> None:
        self._metrics, self._model = metrics, model
        self.requests = metrics.requests
        self.first_text = metrics.first_text.labels(model)
        self._confidence = metrics.confidence.labels(model)
        self._agreement = metrics.agreement.labels(model)
        self._seconds = metrics.seconds.labels(model)

    def chosen(self, extras: Mapping[str, Any]) -> None:
        for name, histogram in (("agreement", self._agreement), ("confidence", self._confidence)):
            if extras.get(name) is not None:
                histogram.observe(extras[name])
        for member in extras["dropped"] or ():
            self._metrics.dropped.labels(self._model, member).inc()
        for call in extras.get("calls") or ():
            self._metrics.calls.labels(self._model, call["model"], "no" if call["cost"] is None else "yes").inc()
            if call["cost"] is not None:
                self._metrics.dollars.labels(self._model, call["model"]).inc(call["cost"])

    def answered(self, seconds: float, usage: Usage) -> None:
        self.requests.labels(200).inc()
        self._seconds.observe(seconds)
        self._metrics.tokens.labels(self._model, "prompt").inc(usage.input_tokens)
        self._metrics.tokens.labels(self._model, "completion").inc(usage.output_tokens)
