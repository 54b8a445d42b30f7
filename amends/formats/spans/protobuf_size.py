"""Counts the values in protobuf bytes before parsing, which can turn two bytes into a hundred."""

from collections.abc import Iterator
from contextlib import suppress

from google.protobuf.descriptor import Descriptor

from amends.domain import bounds

_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def has_too_many_values(data: memoryview, descriptor: Descriptor) -> bool:
    if len(data) <= 2 * bounds.OTLP_BODY_VALUES:
        return False
    count, stack = 0, [(_fields(data), descriptor)]
    with suppress(IndexError):  # The bytes are broken here, so the parser will stop here too.
        while 0 < len(stack) <= 2 * bounds.NESTING and count <= bounds.OTLP_BODY_VALUES:
            fields, descriptor = stack[-1]
            if not (entry := next(fields, None)):
                stack.pop()
                continue
            count += 1
            field = descriptor.fields_by_number.get(entry[0])
            if entry[1] and field and field.message_type:
                stack.append((_fields(entry[1]), field.message_type))
    return count > bounds.OTLP_BODY_VALUES


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview | None]]:
    """Yield each field's number, with its bytes if the field is length-delimited."""
    at = 0
    while at < len(data):
        tag, at = _varint(data, at)
        if (wire_type := tag & 7) == _LENGTH:
            length, at = _varint(data, at)
            yield tag >> 3, data[at : at + length]
            at += length
        elif wire_type == _VARINT:
            _, at = _varint(data, at)
            yield tag >> 3, None
        else:
            at += _FIXED_BYTES.get(wire_type, 0)
            yield tag >> 3, None


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            break
    return value, at
