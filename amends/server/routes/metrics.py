"""The ledger's health as Prometheus metrics."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from amends.app.queries.health import Health, read_health
from amends.app.versions.watch import VERDICTS, NewVersions, list_versions
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED
from amends.server.access import Reader

_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}


def routes(ledger: Ledger) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=Response, responses={200: _TEXT}, tags=["monitors"])
    async def metrics(reader: Reader) -> Response:
        """Get the metrics. They are computed from the ledger, so a restart does not reset them."""
        visible = ledger.for_requester(reader)
        health, versions = await asyncio.gather(
            read_health(visible), list_versions(visible, bounds.RELEASES, fresh=False)
        )
        text = generate_latest(_Collector(health, versions, ledger.catalog))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


@dataclass(frozen=True)
class _Collector:
    health: Health
    versions: NewVersions
    catalog: Catalog

    def collect(self) -> Iterator[Metric]:
        """Include zero values, because PromQL's `increase` would otherwise miss a first failure."""
        stats = self.health
        states = dict.fromkeys((*PENDING, *QUEUED, *CLOSED), 0) | stats["undos"]
        tools = {name: 0 for name, tool in self.catalog.tools.items() if tool.undo}
        yield _labelled(Gauge, "undos", "Undos in each state.", "state", states)
        failures = tools | stats["failures"]
        yield _labelled(
            Counter, "undo_failures", "Undos that ended failed or unknown.", "tool", failures
        )
        yield Gauge("amends_reviews_overdue", "Overdue review items.", stats["reviews_overdue"])
        yield Gauge(
            "amends_irreversible_waiting",
            "Irreversible actions that someone asked to undo, and that wait for a person.",
            stats["irreversible_waiting"],
        )
        yield Gauge(
            "amends_incidents_paused",
            "Paused incidents that have open actions.",
            len(stats["incidents_paused"]),
        )
        if stats["rejects"] is not None:
            yield Counter("amends_rejects", "Events that could not be read.", stats["rejects"])
        ages, behind = stats["lag_seconds"], stats["behind"]
        yield _labelled(Gauge, "lag_seconds", "Age of a role's oldest unread event.", "role", ages)
        yield _labelled(Gauge, "lag_events", "Events that a role has not read yet.", "role", behind)
        if self.versions["waiting"] is not None:  # Zeros after a restart would resolve an alert.
            yield from self._verdicts()

    def _verdicts(self) -> Iterator[Metric]:
        counts = dict.fromkeys(VERDICTS, 0)
        labels = ["agent_id", "prompt_version", "verdict"]
        named = Gauge("amends_version_flagged", "A new version with a finding.", labels=labels)
        for version in self.versions["versions"]:  # The worst come first.
            if version["is_live"]:
                counts[verdict := version["comparison"]["verdict"]] += 1
                if verdict != "undecided" and len(named.samples) < bounds.VERSION_SERIES:
                    named.add_metric([version["agent_id"] or "", version["version"], verdict], 1)
        yield _labelled(Gauge, "versions", "New versions that still run.", "verdict", counts)
        yield named


def _labelled(
    kind: type[Counter | Gauge], name: str, about: str, label: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"amends_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
