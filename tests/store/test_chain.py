import json
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.canonical import canonical
from forge.protocol.errors import ForgeError
from forge.store import chain

records = st.lists(st.dictionaries(st.text(min_size=1), st.text() | st.integers(), min_size=1), min_size=1, max_size=8)


def sealed(values):
    lines, previous = [], chain.GENESIS
    for value in values:
        lines.append(chain.seal(canonical(value), previous))
        previous = chain.hash_of(lines[-1])
    return lines


@given(records)
def test_a_chain_is_json_lines_that_verify(values):
    lines = sealed(values)
    assert list(chain.verified(BytesIO(b"".join(lines)), "log")) == lines
    for line, value in zip(lines, values, strict=True):
        assert json.loads(line).items() >= value.items()


@given(records, st.data())
def test_any_changed_byte_is_found_in_its_own_event(values, data):
    lines = sealed(values)
    number = data.draw(st.integers(0, len(lines) - 1))
    line = bytearray(lines[number])
    line[data.draw(st.integers(0, len(line) - 1))] ^= data.draw(st.integers(1, 255))
    lines[number] = bytes(line)
    with pytest.raises(ForgeError) as caught:
        list(chain.verified(BytesIO(b"".join(lines)), "log"))
    assert caught.value.details["seq"] == number + 1


@given(records.filter(lambda values: len(values) > 1), st.data())
def test_an_event_taken_out_is_found(values, data):
    lines = sealed(values)
    number = data.draw(st.integers(0, len(lines) - 2))
    del lines[number]
    with pytest.raises(ForgeError, match=f"Event {number + 1} .* does not follow"):
        list(chain.verified(lines, "log"))
