"""`forge ui`"""

import subprocess
import sys
import threading

from forge.cli import serve
from forge.cli.shell import Json, new_app
from forge.workspace.programs import trusted_environment
lazy from forge.web.server import Address

app = new_app()


@app.command()
def ui(port: serve.Port = None, new_token: serve.NewToken = False, json: Json = False) -> None:
    """Serve the page, and open it in your browser."""
    serve.run(port, new_token, json, _open)


def _open(address: Address) -> None:
    # A process of its own, since the module looks for a browser on PATH, and some return only when their window closes.
    argv = [sys.executable, "-I", "-m", "webbrowser", f"{address.origin}/?ticket={address.ticket}"]
    opener = subprocess.Popen(argv, stdout=subprocess.DEVNULL, env=trusted_environment())
    threading.Thread(target=opener.wait, daemon=True).start()
