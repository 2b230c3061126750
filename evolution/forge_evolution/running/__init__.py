"""Runs two versions of a target on a suite. Knows nothing of the ledger."""
