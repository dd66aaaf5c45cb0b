"""Serves `/healthz` for a supervisor, and `/metrics` for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector, CollectorRegistry
from prometheus_client.utils import floatToGoString
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from ax.protocol.errors import AxError
from ax.protocol.requests.access import Metrics, ReadMetrics
from ax.web.gateway import Gateway, failure, success


def routes(gateway: Gateway) -> list[BaseRoute]:
    async def health(request: Request) -> Response:
        try:
            await gateway.probe()
        except AxError as error:  # Anyone may ask, so the error's own words, which can name paths, stay here.
            return failure(AxError(error.code, "The daemon does not answer.", next="ax doctor"), 503)
        return success({"healthy": True})

    async def metrics(request: Request) -> Response:
        visitor, registry = await gateway.admit(request), CollectorRegistry()
        registry.register(_Reading(await visitor.call(ReadMetrics())))
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(registry), headers={"content-type": content_type})

    return [Route("/healthz", health), Route("/metrics", metrics)]


@dataclass(eq=False)
class _Reading(Collector):
    read: Metrics

    def collect(self) -> Iterator[Metric]:
        read = self.read
        mail = GaugeMetricFamily("ax_deliveries", "Stored deliveries, by state.", labels=["state"])
        for state, count in read["deliveries"].items():
            mail.add_metric([state], count)
        links = GaugeMetricFamily("ax_link_up", "Whether a peer has a direct link.", labels=["host"])
        for host, is_up in read["links"].items():
            links.add_metric([host], is_up)
        wakes = CounterMetricFamily("ax_wakes", "Attempts to wake an agent, by result.", labels=["result"])
        for result, count in read["wakes"].items():
            wakes.add_metric([result], count)
        yield from (mail, links, wakes)
        yield GaugeMetricFamily(
            "ax_oldest_waiting_seconds",
            "Age of the oldest message that has not reached its host.",
            read["oldest_waiting_seconds"],
        )
        yield HistogramMetricFamily(
            "ax_commit_seconds",
            "Time that the store took to commit.",
            [(floatToGoString(bound), count) for bound, count in read["commits"]],  # type: ignore[no-untyped-call]
            read["commit_seconds"],
        )
