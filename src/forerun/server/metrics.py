"""What the operator sees: Prometheus metrics, and logs as lines of JSON."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self, queued: Callable[[], int]) -> None:
        self.registry = ours = CollectorRegistry()
        ProcessCollector(registry=ours)
        self.tasks = Counter(
            "forerun_tasks", "Tasks that ended.", ["skill", "state"], registry=ours
        )
        self.requests = Histogram(
            "forerun_request_seconds", "Time to an HTTP response's end.", ["status"], registry=ours
        )
        buckets = (1, 5, 15, 30, 60, 120, 600)
        self.probes = Histogram("forerun_probe_seconds", "Probes.", buckets=buckets, registry=ours)
        Gauge("forerun_queued", "Probes running or waiting.", registry=ours).set_function(queued)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage()[:1000],
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("forerun").setLevel(logging.INFO)
    # The SDK logs a caller's mistakes with their text, which may hold secrets.
    logging.getLogger("a2a").setLevel(logging.CRITICAL)
