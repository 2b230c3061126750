"""The files that `forge init` and `forge demo` copy. In a checkout they are links to the top of the repository."""

from pathlib import Path

TEMPLATE = Path(__file__).parent / "template"
SUITES = Path(__file__).parent / "suites"
