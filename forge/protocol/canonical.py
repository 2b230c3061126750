"""One spelling for a JSON value, and the hash that names content."""

import json

from blake3 import blake3

# ASCII output keeps a lone surrogate in a file name or a model's reply storable.
_encoder = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)


def canonical(value: object) -> bytes:
    return _encoder.encode(value).encode()


def digest(data: bytes) -> str:
    return blake3(data).hexdigest()


def digest_of(value: object) -> str:
    return digest(canonical(value))
