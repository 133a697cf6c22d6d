"""What the coordinator's service tells its operator: metrics, and a log of decisions."""

from datetime import UTC, datetime
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.responses import Response

from mivfl_flwr.serving.schema import ExplainResponse, ScoredId

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class ServiceMetrics:
    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("mivfl_requests", "By HTTP status.", ["status"], registry=own)
        self.results = Counter("mivfl_results", "IDs, by outcome.", ["outcome"], registry=own)
        self.failures = Counter(
            "mivfl_party_failures", "Requests that a party failed.", ["party"], registry=own
        )
        self.seconds = Histogram(
            "mivfl_request_seconds", "Time to answer a request.", buckets=SECONDS, registry=own
        )

    def count(self, response: ExplainResponse) -> None:
        for party in response.unreachable:
            self.failures.labels(party).inc()
        for result in response.results:
            self.results.labels(_outcome(result)).inc()


def decisions(response: ExplainResponse) -> list[dict[str, Any]]:
    """Return the log's line for each ID."""
    common = {
        "version": 1,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "model": response.model,
        "unreachable": response.unreachable,
    }
    return [common | result.model_dump(exclude_unset=True) for result in response.results]


async def exposition(registry: CollectorRegistry, *_: object) -> Response:
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _outcome(result: ScoredId) -> str:
    if result.prediction is None:
        return "unscored"
    return "flagged" if result.flagged else "scored"
