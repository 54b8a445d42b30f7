"""Loads the built-in compensators. Each needs its provider's SDK, which is an optional extra."""

from collections.abc import Mapping
from typing import Any, Protocol

from amends.domain.catalog.model import Catalog
from amends.domain.undo.compensation import Accepted, Failed, Outcome, Undo


class ReadyMade(Protocol):
    def undo(self, undo: Undo) -> Outcome | Accepted:
        """Behave like any Python compensator. Several calls may run at once, on threads."""

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        """Return the status of an accepted or finished undo, in the format of `inspect`.

        An empty dict means that the undo is in progress, possibly for a second time. This changes
        nothing at the provider, and raises if the status is unknown.
        """

    def problems(self) -> list[str]:
        """List configuration problems, such as a missing key, without calling the provider."""


def load(name: str, catalog: Catalog, environment: Mapping[str, str]) -> ReadyMade:
    """Without the SDK, return a compensator whose undos fail, so that other tools still work."""
    try:
        if name == "stripe":
            from amends.compensators.providers.stripe_refunds import StripeRefunds

            return StripeRefunds(catalog.stripe, environment)
        from amends.compensators.providers.twilio_messages import TwilioMessages

        return TwilioMessages(catalog.twilio, environment)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return _NotInstalled(name)


class _NotInstalled:
    def __init__(self, name: str) -> None:
        self._problem = f"the {name} SDK is not installed: pip install 'amends[{name}]'"

    def undo(self, undo: Undo) -> Outcome:
        raise Failed(self._problem)

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        raise Failed(self._problem)

    def problems(self) -> list[str]:
        return [self._problem]
