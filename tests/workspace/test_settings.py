import pytest

from forge.workspace.config import Config
from forge.workspace.settings import parse_toml
from tests.refusals import refused

MISTAKES = {
    "curly quotes": ("\nsandbox = \u201cauto\u201d".encode(), "Line 2 has curly quotes"),
    "no-break space": ('sandbox =\xa0"auto"'.encode(), "Line 1 has a no-break space"),
    "Windows-1252": (b"\n\n# caf\xe9", "line 3: the text is not UTF-8"),
    "UTF-16": ("a = 1".encode("utf-16-le"), "UTF-16"),
    "digits": (b"a = " + b"1" * 5000, "too many digits"),
    "deep": (b"[providers.a]\nmodel = 'm'\nparams.x = " + b"[" * 300 + b"]" * 300, "64 deep"),
    "deeper than the parser goes": (b"a = " + b"[" * 100_000, "64 deep"),
}


@pytest.mark.parametrize(("data", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(data, words):
    with refused("validation", "forge.toml", words):
        parse_toml(Config, data, "forge.toml")
