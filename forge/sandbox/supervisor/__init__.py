"""The process that stands outside each sandbox: it starts the command, watches it and cleans up after it.

This package runs in an interpreter of its own, without site-packages. It imports only light parts of the standard
library and, by relative name, itself.
"""
