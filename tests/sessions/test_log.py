"""The log file: what a crash may leave in it, and what damage looks like."""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from forge.protocol.events import Event
from forge.store.logfile import START, Appender, LogFile
from tests.refusals import refused

# Lines that are shorter and longer than the pieces in which the file is read.
sizes = st.lists(st.integers(0, 1500) | st.sampled_from([2**16 - 400, 70_000]), max_size=12)
some = settings(max_examples=50)


def event(seq, size=0):
    return Event(event_id="e", seq=seq, occurred_at="", kind="odd" if seq % 2 else "even", payload={"x": "\n" * size})


@contextmanager
def written(sizes):
    """A log, and the position after each of its events."""
    with tempfile.TemporaryDirectory() as folder, open(path := Path(folder, "log"), "ab", buffering=0) as file:
        appender, ends = Appender(path, file.fileno(), START), [START]
        for seq, size in enumerate(sizes, 1):
            appender.stage(event(seq, size // 2).to_bytes())
            ends.append(appender.end)
        file.write(appender.take())
        yield LogFile(path), ends


@some
@given(sizes, st.data())
def test_a_log_that_is_cut_anywhere_reads_as_its_whole_lines_and_takes_more(sizes, data):
    with written(sizes) as (log, ends):
        near_a_break = st.sampled_from([max(0, end.offset - back) for end in ends for back in (0, 1)])
        os.truncate(log.path, cut := data.draw(st.integers(0, ends[-1].offset) | near_a_break))
        ends = [end for end in ends if end.offset <= cut]
        last = ends[-1]
        assert (log.end(), log.size()) == (last, last.offset)
        assert [log.position(seq) for seq in range(last.seq + 2)] == [*ends, last]
        assert [one.seq for one in log.newest_first()] == list(range(last.seq, 0, -1))
        assert [one.seq for one in log.newest_first(b'"odd"')] == list(range(1, last.seq + 1, 2))[::-1]
        for end in ends[1:]:
            assert log.ending_at(end.offset).seq == end.seq and log.ending_at(end.offset - 1) is None
            assert len(list(log.lines(until=end.offset))) + len(list(log.lines(end))) == last.seq
        assert log.append(event(0)).seq == last.seq + 1
        assert [json.loads(line)["seq"] for line in log.lines()] == list(range(1, last.seq + 2))


@some
@given(sizes.filter(len), st.data())
def test_a_changed_byte_is_found_and_its_event_named(sizes, data):
    with written(sizes) as (log, ends):
        stored = bytearray(log.path.read_bytes())
        # Without its last line break, a log is only torn.
        stored[at := data.draw(st.integers(0, len(stored) - 2))] ^= data.draw(st.integers(1, 255))
        log.path.write_bytes(stored)
        with refused("storage_error", f"Event {sum(end.offset <= at for end in ends)} of the log"):
            list(log.lines())
        with refused("storage_error", "does not match its hash"):
            list(log.newest_first())


@given(st.permutations(range(5)), st.integers(1, 5))
@some
def test_events_that_were_moved_or_removed_are_found(order, kept):
    with written([0] * 5) as (log, _):
        lines = list(log.lines())
        log.path.write_bytes(b"".join(lines[number] for number in order[:kept]))
        if moved := [place for place, number in enumerate(order[:kept]) if place != number]:
            with refused("storage_error", f"Event {moved[0] + 1} of the log", "does not follow"):
                list(log.lines())


def test_readers_are_not_disturbed_when_a_new_writer_replaces_a_torn_line():
    with written([0, 0, 0, 70_000]) as (log, ends):
        os.truncate(log.path, ends[3].offset + 30_000)
        forwards, backwards = log.lines(), log.newest_first()
        assert json.loads(next(forwards))["seq"] == 1 and next(backwards).seq == 3
        log.append(event(0, 20_000))
        assert len(list(forwards)) == 2 and [one.seq for one in backwards] == [2, 1]
