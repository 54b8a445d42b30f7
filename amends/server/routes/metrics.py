"""The ledger's health as Prometheus reads it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from amends.app.queries.health import Health, health
from amends.app.wiring import Ledger
from amends.domain.catalog.model import Catalog
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED
from amends.server.access import Reader

_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}


def routes(ledger: Ledger) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=Response, responses={200: _TEXT}, tags=["monitors"])
    async def metrics(reader: Reader) -> Response:
        """Read from the ledger, so a restart resets none."""
        measured = await health(ledger.for_asker(reader))
        text = generate_latest(_Scrape(measured, ledger.catalog))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


@dataclass(frozen=True)
class _Scrape:
    health: Health
    catalog: Catalog

    def collect(self) -> Iterator[Metric]:
        """Zeros are there from the start, or `increase` would miss a first failure."""
        found = self.health
        states = dict.fromkeys((*PENDING, *QUEUED, *CLOSED), 0) | found["undos"]
        tools = {name: 0 for name, tool in self.catalog.tools.items() if tool.undo}
        yield _by(Gauge, "undos", "Undos in each state.", "state", states)
        yield _by(
            Counter,
            "undo_failures",
            "Each time that an undo became failed or unknown.",
            "tool",
            tools | found["failures"],
        )
        yield Gauge(
            "amends_reviews_overdue", "Items past their deadline.", found["reviews_overdue"]
        )
        yield Gauge(
            "amends_irreversible_waiting",
            "Irreversible actions that someone asked to undo, and that wait for a person.",
            found["irreversible_waiting"],
        )
        yield Gauge(
            "amends_incidents_paused",
            "Incidents that are paused with something open.",
            len(found["incidents_paused"]),
        )
        if found["rejects"] is not None:
            yield Counter("amends_rejects", "Events that could not be read.", found["rejects"])
        unseen = "that a role has yet to see."
        yield _by(
            Gauge, "lag_seconds", f"The oldest event's age {unseen}", "role", found["lag_seconds"]
        )
        yield _by(Gauge, "lag_events", f"The events {unseen}", "role", found["behind"])


def _by(
    kind: type[Counter | Gauge], name: str, about: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"amends_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
