"""The compensators that come with amends. Each needs its provider's SDK, which is an extra."""

from collections.abc import Mapping
from typing import Any, Protocol

from amends.domain.catalog.model import Catalog
from amends.domain.undo.compensation import Accepted, Failed, Outcome, Undo


class ReadyMade(Protocol):
    def undo(self, undo: Undo) -> Outcome | Accepted:
        """As any Python compensator. It runs on a thread, beside other calls."""

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        """Say how an undo that was accepted or done stands now, as `inspect` would.

        An empty answer means that it is still under way, or is so again. It changes nothing at
        the provider, and raises if it cannot tell.
        """

    def problems(self) -> list[str]:
        """What would keep it from working, such as a missing key. It calls nothing."""


def load(name: str, catalog: Catalog, environment: Mapping[str, str]) -> ReadyMade:
    """One that cannot work fails its own undos, and stops no other tool's."""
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
