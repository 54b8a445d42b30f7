"""Makes signed checkpoints of the log: on request, and each minute in a server."""

import asyncio

import structlog
from typing_extensions import TypedDict

from amends.app.admin.signing_keys import signing_key
from amends.app.settings import Settings
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.proof.checkpoints import Checkpoint
from amends.domain.proof.notes import Note, VerifierKey
from amends.streams.leaf_log import update_leaves
from amends.streams.log.protocol import Log

logger = structlog.get_logger()


class Signed(TypedDict):
    checkpoint: str  # The text to keep, which `amends verify` takes.
    key: str  # The public key, which `amends verify --key` takes.
    size: int  # The number of leaves.
    root: str


async def checkpoint(ledger: Ledger) -> Signed:
    """Make a signed checkpoint of the whole log."""
    return await sign(ledger.log, ledger.settings)


async def sign(log: Log, settings: Settings) -> Signed:
    key = signing_key(settings)
    made = Checkpoint.of(await update_leaves(log), VerifierKey.of(key))
    ends = await log.ends()
    if shorter := [str(p) for p, end in made.ends.items() if ends.get(p, 0) < end]:
        logger.error("the log has lost records, so `amends verify` fails", partitions=shorter)
    note = Note.sign(str(made), key)
    return Signed(checkpoint=str(note), key=str(made.key), size=made.size, root=made.root)


async def keep_checkpointing(ledger: Ledger) -> None:
    """Never return. A checkpoint that fails is not repeated, because the next one covers it."""
    while True:
        due = asyncio.get_running_loop().time() + bounds.CHECKPOINT_SECONDS
        try:
            signed = await checkpoint(ledger)
            logger.debug("checkpoint made", size=signed["size"], root=signed["root"])
            if url := ledger.settings.checkpoint_url:
                await _post(url, signed["checkpoint"])
        except AmendsError as error:
            logger.warning("checkpoint failed", reason=str(error))
        await asyncio.sleep(due - asyncio.get_running_loop().time())


async def _post(url: str, text: str) -> None:
    """Never report an error's text or a reply's body: either may contain the secret URL."""
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=bounds.ALERT_POST_SECONDS)
    try:
        post = aiohttp.request("POST", url, data=text, allow_redirects=False, timeout=timeout)
        async with post as response:
            status = response.status
    except (aiohttp.ClientError, OSError, ValueError) as error:
        cause = type(error).__name__
        raise Unavailable(f"AMENDS_CHECKPOINT_URL did not answer ({cause})") from None
    if not 200 <= status < 300:
        raise Unavailable(f"AMENDS_CHECKPOINT_URL answered {status}")
