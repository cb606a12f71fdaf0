"""What /metrics reports."""

from collections.abc import Callable

import prometheus_client as prometheus
from fastapi.responses import Response


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.requests = prometheus.Counter(
            "predict_requests", "Requests, by status.", ["status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "predict_seconds", "Time to a successful answer.", registry=registry
        )
        self.batch_sizes = prometheus.Histogram(
            "batch_texts", "Texts in a batch.", buckets=[1, 2, 4, 8, 16, 32, 64], registry=registry
        )

    def watch(self, name: str, description: str, value: Callable[[], float]) -> None:
        prometheus.Gauge(name, description, registry=self._registry).set_function(value)

    async def report(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)
