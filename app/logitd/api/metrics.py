"""Prometheus metrics. With several server processes, they are summed through PROMETHEUS_MULTIPROC_DIR."""

import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from logitd.scoring.json_output import ScoringCounts
from logitd.store.store import Store

DURATION_BUCKETS = (0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)
MAX_MODEL_LABELS = 200  # further models share the label "(other)"


class ScoringCounters(NamedTuple):
    scored_rows: Counter
    imputed_values: Counter
    unseen_values: Counter


class Metrics(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = CollectorRegistry()
        registry: CollectorRegistry | None = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(self._registry)
            registry = None  # that collector reads the metrics of every process, including this one, from files
        requests = Counter("logitd_requests", "Completed requests.", ["route", "status"], registry=registry)
        durations = Histogram(
            "logitd_request_seconds", "Request duration.", ["route"], buckets=DURATION_BUCKETS, registry=registry
        )
        # labels() is too slow to call for each prediction, so its results are cached.
        self._get_route_metrics = cache(lambda route, status: (requests.labels(route, status), durations.labels(route)))
        self._scoring_counters = ScoringCounters(
            Counter("logitd_scored_rows", "Rows scored.", ["model"], registry=registry),
            Counter("logitd_imputed_values", "Missing values imputed in scoring.", ["model"], registry=registry),
            Counter(
                "logitd_unseen_values", "Scored values with a level unseen in training.", ["model"], registry=registry
            ),
        )
        self._counters_by_model: dict[str, ScoringCounters] = {}

    def record_request(self, route: str, status: int, seconds: float) -> None:
        request_counter, duration_histogram = self._get_route_metrics(route, status)
        request_counter.inc()
        duration_histogram.observe(seconds)

    def record_scoring(self, model_label: str, counts: ScoringCounts) -> None:
        counters = self._counters_by_model.get(model_label) or self._add_model_counters(model_label)
        counters.scored_rows.inc(counts.row_count)
        if counts.imputed_counts or counts.unseen_counts:
            counters.imputed_values.inc(sum(counts.imputed_counts.values()))
            counters.unseen_values.inc(sum(counts.unseen_counts.values()))

    def collect(self) -> Iterator[Metric]:
        # The queue is read from the models directory, so every replica reports the same depth.
        queue_depth = len(self._store.jobs.list_pending_ids())
        yield GaugeMetricFamily("logitd_queue_depth", "Jobs queued or running.", queue_depth)
        for family in self._registry.collect():
            # disable_created_metrics() would remove these samples from every registry of the process.
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family

    def render_text(self) -> bytes:
        return generate_latest(self)

    def _add_model_counters(self, model_label: str) -> ScoringCounters:
        if len(self._counters_by_model) >= MAX_MODEL_LABELS:
            model_label = "(other)"
        counters = ScoringCounters._make(counter.labels(model_label) for counter in self._scoring_counters)
        self._counters_by_model[model_label] = counters
        return counters
