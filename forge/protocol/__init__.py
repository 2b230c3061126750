"""Envelopes, records, errors and canonical JSON. No I/O."""
