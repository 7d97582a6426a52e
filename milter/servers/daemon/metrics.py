"""Prometheus metrics at /metrics. Whichever worker answers, the counts are those of all workers."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import accumulate
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from milter.scoring.verdict import Kind
from milter.servers.counters import BUCKETS, INTERFACES
from milter.servers.daemon.reloader import ModelReloader
from milter.servers.service import Service

REQUEST_SECONDS = 10


class Metrics(Collector):
    def __init__(self, service: Service, reloader: ModelReloader) -> None:
        self._service = service
        self._reloader = reloader

    def collect(self) -> Iterator[Metric]:
        yield from self._traffic()
        yield from self._model()

    def _traffic(self) -> Iterator[Metric]:
        total = self._service.counters.total
        verdicts = CounterMetricFamily("nbmilter_verdicts", "Verdicts given", labels=["interface", "verdict"])
        refusals = CounterMetricFamily("nbmilter_refusals", "Refusals at a limit", labels=["interface"])
        failures = CounterMetricFamily("nbmilter_relay_failures", "Next hop failures", labels=["interface"])
        for interface in INTERFACES:
            if interface in self._service.settings.listeners:
                for kind in get_args(Kind):
                    verdicts.add_metric([interface, kind], total((interface, kind)))
                refusals.add_metric([interface], total((interface, "refusal")))
                if interface in ("smtp", "lmtp"):
                    failures.add_metric([interface], total((interface, "relay failure")))
        yield from (verdicts, refusals, failures)
        yield CounterMetricFamily("nbmilter_history_dropped", "Verdicts not kept", total("history dropped"))
        buckets = list(zip(map(floatToGoString, BUCKETS), accumulate(map(total, BUCKETS)), strict=True))
        yield HistogramMetricFamily("nbmilter_scoring_seconds", "Time to score", buckets, total("seconds"))
        yield GaugeMetricFamily("nbmilter_connections", "Open connections", total("connections"))
        yield GaugeMetricFamily("nbmilter_held_bytes", "Mail counted against `memory_mb`", total("bytes"))

    def _model(self) -> Iterator[Metric]:
        model, reloader = self._service.model, self._reloader
        yield GaugeMetricFamily("nbmilter_database_up", "1 if it can be read", not reloader.trouble)
        yield GaugeMetricFamily("nbmilter_database_bytes", "Size on disk", reloader.database_bytes)
        yield GaugeMetricFamily("nbmilter_model_ready", "1 if trained enough", bool(model and model.ready))
        if model:
            messages = GaugeMetricFamily("nbmilter_model_messages", "Messages learnt", labels=["label"])
            for label, count in zip(("spam", "ham"), model.counts, strict=True):
                messages.add_metric([label], count)
            yield messages
        corrections = GaugeMetricFamily("nbmilter_corrections", "Corrections in the ledger", labels=["kind"])
        for kind in ("rescued", "missed"):
            corrections.add_metric([kind], reloader.corrections[kind])
        yield corrections
        if reloader.trained_at:
            age = time.time() - reloader.trained_at
            yield GaugeMetricFamily("nbmilter_model_age_seconds", "Time since the last training", age)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One HTTP request. prometheus-client's own server cannot share a socket among workers."""
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            request = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), REQUEST_SECONDS)
            if not self._service.allows("metrics", writer.get_extra_info("peername")):
                status, body = b"403 Forbidden", b"This client is not in the allow list.\n"
            elif request.startswith((b"GET /metrics ", b"GET /metrics?")):
                status, body = b"200 OK", generate_latest(self)
            else:
                status, body = b"404 Not Found", b"Only GET /metrics is served here.\n"
            writer.write(
                b"HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                b"Content-Length: %d\r\nConnection: close\r\n\r\n%s" % (status, len(body), body)
            )
