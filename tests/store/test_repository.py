import tempfile
from datetime import UTC, datetime
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from forge.protocol.events import Event
from forge.protocol.files import File
from forge.store.content import WorkspaceRevisionStore
from forge.store.events import SEGMENT_EVENTS, EventStore, parse_line
from forge.store.repository import Store
from forge.store.tree import Tree
from tests.refusals import refused

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def commit(store, text):
    tree = Tree(store)
    tree.put("file", text)
    return store.commit(tree.write(), None, "test", NOW)


def test_a_swap_from_a_stale_value_changes_nothing(tmp_path):
    store = Store.create(tmp_path / "store")
    first, second = commit(store, b"1"), commit(store, b"2")
    store.swap("refs/forge/x", None, first)
    with refused("conflict"):
        store.swap("refs/forge/x", None, second)
    assert store.resolve("refs/forge/x") == first


def test_a_killed_writers_lock_file_blocks_nobody(tmp_path):
    store = Store.create(tmp_path / "store")
    first, second = commit(store, b"1"), commit(store, b"2")
    store.swap("refs/forge/x", None, first)
    (store.path / "refs/forge/x.lock").write_text("")
    store.swap("refs/forge/x", first, second)
    assert store.resolve("refs/forge/x") == second


@settings(max_examples=15)
@given(st.lists(st.integers(1, 2 * SEGMENT_EVENTS), min_size=1, max_size=4))
def test_events_come_back_in_order_however_they_were_grouped(groups):
    with tempfile.TemporaryDirectory() as folder:
        store, oid = Store.create(Path(folder, "store")), None
        for size in groups:
            tree = Tree(store, oid)
            events = EventStore(tree)
            for _ in range(size):
                events.append(Event(event_id="e", seq=events.head.seq + 1, occurred_at="now", kind="test"))
            events.flush()
            oid = tree.write()
        events = EventStore(Tree(store, oid))
        expected = list(range(1, sum(groups) + 1))
        assert [parse_line(line).seq for line in events.lines()] == expected
        assert [event.seq for event in events.newest_first(b"test")] == expected[::-1]


def test_a_revision_keeps_bytes_and_the_executable_bit(tmp_path):
    tree = Tree(Store.create(tmp_path / "store"))
    files = {".gitattributes": File(b"* text ident\n"), "a/é b.txt": File(b"$Id$\r\n\0"), "run": File(b"", True)}
    key = WorkspaceRevisionStore(tree).put(files)
    assert WorkspaceRevisionStore(Tree(tree.store, tree.write())).get(key) == files
