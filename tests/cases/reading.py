import pytest

from forge.protocol.errors import Code, ForgeError
from forge_evolution.cases import read_cases


def read(text, file="cases.csv"):
    return read_cases(text.encode() if isinstance(text, str) else text, file)


def values(text, file="cases.csv"):
    return [case.values for case in read(text, file).cases]


def refusal(text, file="cases.csv"):
    with pytest.raises(ForgeError) as caught:
        read(text, file)
    assert caught.value.code is Code.VALIDATION
    assert caught.value.hint
    return f"{caught.value.message} {caught.value.hint}"
