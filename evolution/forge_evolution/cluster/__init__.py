"""Evaluation on a cluster: nodes run the versions, and the controller keeps the answers, the keys and the ledger."""
