"""Adds a finalizer to an object in the API server's binary form, and leaves all else as it is.

A claim's opaque parameters are stored as they were sent, and are immutable byte for byte. If they
have spaces, as Python's client sends them, any change that passes through JSON is refused.
"""

_MAGIC = b"k8s\0"
_OBJECT, _METADATA, _VERSION, _FINALIZER = 2, 1, 6, 14
"""Numbers of fields: in the envelope, in any object, and two in its metadata."""


def with_finalizer(envelope: bytes, version: str, finalizer: str) -> bytes:
    """A message that is given twice is merged."""
    metadata = _field(_VERSION, version.encode()) + _field(_FINALIZER, finalizer.encode())
    made, at = _MAGIC, len(_MAGIC)
    while at < len(envelope):
        number, length, shift = envelope[at] >> 3, 0, 0
        while envelope[at := at + 1] >= 0x80:
            length, shift = length | (envelope[at] & 0x7F) << shift, shift + 7
        length |= envelope[at] << shift
        content, at = envelope[at + 1 : at + 1 + length], at + 1 + length
        made += _field(number, content + _field(_METADATA, metadata) * (number == _OBJECT))
    return made


def _field(number: int, content: bytes) -> bytes:
    head, length = [number << 3 | 2], len(content)
    while length >= 0x80:
        head, length = [*head, length & 0x7F | 0x80], length >> 7
    return bytes([*head, length]) + content
