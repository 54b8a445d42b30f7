"""Retrying through an outage."""

import asyncio

import pytest

from amends.app.runtime.jobs import retry_while_unavailable
from amends.domain.errors import Misuse, Unavailable


async def test_an_outage_is_retried_after_random_pauses_of_at_most_five_seconds():
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    async def job(answer):
        if len(pauses) < 50:
            raise Unavailable("down")
        return answer

    assert await retry_while_unavailable.retry_with(sleep=sleep)(job, "up") == "up"
    assert pauses[0] <= 0.4
    assert 0.2 <= min(pauses) < 1 < max(pauses) <= 5
    assert len(set(pauses)) == 50


@pytest.mark.parametrize("error", [Misuse, asyncio.CancelledError])
async def test_any_other_error_is_raised_at_once(error):
    async def job():
        raise error

    with pytest.raises(error):
        await retry_while_unavailable(job)
