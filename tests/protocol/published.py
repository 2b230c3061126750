"""What the documentation derives from the code. `python -m tests.protocol.published` writes it again."""

import json
import re
from collections import defaultdict
from pathlib import Path

from forge.protocol.session_schemas import schemas
from forge.session.reducer import SESSION, TURN

DOCS = Path(__file__).parents[2] / "docs"


def diagram(name, first, table):
    """Events that leave the state as it is are not drawn."""
    arrows = defaultdict(list)
    for state, row in table.items():
        for kind, following in row.items():
            if following is not state:
                arrows[state, following].append(kind)
    lines = [f"state {name} {{", f"    [*] --> {next(iter(table))}: {first}"]
    lines += [f"    {state} --> {following}: {', '.join(kinds)}" for (state, following), kinds in arrows.items()]
    return "".join(f"    {line}\n" for line in [*lines, "}"])


def files():
    drawn = diagram("Session", "session.created", SESSION) + diagram("Turn", "turn.started", TURN)
    page = re.sub(r"(?s)(?<=stateDiagram-v2\n).*?(?=```)", drawn, (DOCS / "protocol.md").read_text())
    documents = {DOCS / f"schemas/{name}.json": json.dumps(one, indent=2) + "\n" for name, one in schemas().items()}
    return {DOCS / "protocol.md": page, **documents}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
