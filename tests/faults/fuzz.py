"""Coverage-guided fuzzing of the parsers that Forge has of its own. Each may only answer, or raise its own error.

    python3.14 tests/faults/fuzz.py TARGET -max_total_time=60     with atheris and Forge's dependencies installed

atheris has no build for Python 3.15, so this runs a copy of the source in which no import is lazy.
"""

import asyncio
import builtins
import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

CHECKOUT = Path(__file__).resolve().parents[2]
STORED_LOG = (CHECKOUT / "tests/protocol/session-1.0/log.jsonl").read_bytes().splitlines()
CSV = b'id,text,label\r\n1,"a, ""b""\nc",x\r\n2,d,y\r\n'
PATCH = b"*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ x\n one\n-two\n+three\n*** End of File\n*** End Patch"


def patch(data):
    from forge.tools.patch import grammar, placing

    text, _, file = data.partition(b"\0")
    for section in grammar.parse(text.decode(errors="replace")):
        placing.patched(file, getattr(section, "chunks", ()), "a")


def script(data):
    from forge.tools.script import parse

    parse(data.decode(errors="replace").replace("\0", ""))


def log(data):
    """Sealed, so that it gets past the hashes, as a line from another version would."""
    from forge.session.folder import SessionFolder
    from forge.store import chain

    folder, previous, lines = SessionFolder(SCRATCH, "fuzzed"), chain.GENESIS, []
    for record in data.splitlines():
        lines.append(chain.seal(record, previous))
        previous = chain.hash_of(lines[-1])
    folder.path.mkdir(exist_ok=True)
    folder.log.path.write_bytes(b"".join(lines))
    folder.verify()


def command(data):
    from forge.session.decisions import fingerprint, parse_command, payload_of

    try:
        fields = json.loads(data)
    except ValueError, RecursionError:
        return
    payload_of(parsed := parse_command(fields))
    fingerprint(parsed, ["a"])


def frames(data):
    from forge.workers.worker import Worker

    async def receive():
        worker = Worker(None, None, None, 1)
        worker._reader = asyncio.StreamReader()
        worker._reader.feed_data(data)
        worker._reader.feed_eof()
        await worker._receive(3, 1)

    LOOP.run_until_complete(receive())


def cases(data):
    from forge_evolution.cases import read_cases

    read_cases(data[1:], f"cases.{('csv', 'tsv', 'json', 'jsonl', 'yaml')[sum(data[:1]) % 5]}")


def junit(data):
    from forge_evolution.running.junit import read_reports

    with suppress(ValueError):
        read_reports([data])


def promptfoo(data):
    from forge_evolution.promptfoo import gaps, patterns, sheets, templates

    text = data.decode(errors="replace")
    with suppress(gaps.Untranslatable):
        templates.respell(text)
        patterns.translate(text)
    list(sheets.read_sheet(text, "tests.csv", ","))


SEEDS = {
    patch: [PATCH + b"\0x\r\none\r\ntwo\r\n"],
    script: [b"cd a && env X=1 bash -c 'git push' | apply_patch <<'E'\n" + PATCH + b"\nE"],
    log: [b"\n".join(b"{" + line.split(b",", 2)[2] for line in STORED_LOG[:count]) for count in (1, 8, 20)],
    command: [b'{"kind":"ProvideInput","command_id":"a","session_id":"b","payload":{"request_id":"c","answers":{}}}'],
    frames: [b'{"value":[1,{"a":null}]}\n{"error":"no","invalid":true}\n'],
    cases: [b"\0" + CSV, b'\2[{"a":1,"b":[2]}]', b'\3{"a":1}\n{"a":2}', b"\4- &a {a: 1, b: !!str x}\n- <<: *a\n  c: 2"],
    junit: [b'<testsuites><testsuite><testcase classname="a" name="b"><failure/></testcase></testsuite></testsuites>'],
    promptfoo: [b'text,__expected\n{{ a | dump }},"not-contains-any(0.5): a,b"\n', rb"^(?<n>[\d-z]\b\u00e9{2,}?)$"],
}

if __name__ == "__main__":
    target = {target.__name__: target for target in SEEDS}[sys.argv.pop(1)]
    SCRATCH, LOOP = Path(tempfile.mkdtemp()), asyncio.new_event_loop()
    for package in (CHECKOUT / "forge", CHECKOUT / "evolution/forge_evolution"):
        for file in package.rglob("*.py"):
            (copy := SCRATCH / file.relative_to(package.parent)).parent.mkdir(parents=True, exist_ok=True)
            # These import nearly everything, and in circles once nothing is lazy.
            is_facade = file.stem == "__init__" and file.parent.name in ("forge", "promptfoo")
            copy.write_text("" if is_facade else re.sub(r"(?m)^lazy ", "", file.read_text()))
    (corpus := SCRATCH / "corpus").mkdir()
    sys.path.insert(0, str(SCRATCH))
    builtins.frozendict = dict
    with atheris.instrument_imports(include=["forge", "forge_evolution"]):
        from forge.protocol.errors import ForgeError

        for number, seed in enumerate(SEEDS[target]):
            (corpus / str(number)).write_bytes(seed)
            with suppress(ForgeError):
                target(seed)

    def try_one(data):
        with suppress(ForgeError):
            target(data)

    atheris.Setup([*sys.argv, "-seed=1", str(corpus)], try_one)
    atheris.Fuzz()
