from datetime import UTC, datetime

from forge_evolution.ledger import LEDGER_REF, Ledger


def rewrite(project, path, change):
    """Commits a change to one file of the ledger, as someone with git and write access could."""
    store = project.api().store
    ledger = Ledger(store)
    ledger.tree.put(path, change(ledger.tree.read(path)))
    commit = store.commit(ledger.tree.write(), ledger.commit_id, "edit", datetime.now(UTC))
    store.swap(LEDGER_REF, ledger.commit_id, commit)


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
