"""The values in a write's args that may be an earlier action's `external_ref`."""

from collections.abc import Iterator


def values_in(args: object) -> Iterator[str]:
    if isinstance(args, dict | list):
        for value in args.values() if isinstance(args, dict) else args:
            yield from values_in(value)
    elif isinstance(args, str) or type(args) is int:
        yield str(args)
