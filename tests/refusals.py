from contextlib import contextmanager

import pytest

from forge.protocol.errors import ForgeError


@contextmanager
def refused(code, *words):
    """Expects a ForgeError of this code, whose message or hint holds each of the words."""
    with pytest.raises(ForgeError) as caught:
        yield caught
    text = f"{caught.value.message} {caught.value.hint}"
    assert caught.value.code == code, text
    for word in words:
        assert word in text
