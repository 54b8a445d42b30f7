"""Compares paths, ignoring case, spaces, dashes and underscores, because exports change those."""

from collections.abc import Iterable
from functools import lru_cache

from amends.domain import bounds
from amends.domain.catalog.templates import Path
from amends.domain.privacy.secret_names import is_secret_name


def is_redacted(path: Path, paths: Iterable[Path]) -> bool:
    """Return whether `path` is one of `paths`, or lies below one of them."""
    steps = plain_path(path)
    return any(steps[: len(prefix)] == prefix for prefix in map(plain_path, paths))


def has_secret_name(path: Path) -> bool:
    """Return whether the path is redacted for every tool that does not list it in `keep`."""
    names = [step for step in path if not step.isdecimal()]
    return any(map(is_secret_name, names, ["", *names]))


def split_name(name: str) -> Path:
    """Split a dotted name into steps, in the form in which they are compared."""
    return _split(name) if len(name) <= bounds.ID_CHARS else _split.__wrapped__(name)


def plain_path(path: Path) -> Path:
    return split_name(".".join(path))


@lru_cache(maxsize=4096)
def _split(name: str) -> Path:
    return tuple("".join(name.lower().split()).replace("_", "").replace("-", "").split("."))
