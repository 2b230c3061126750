"""`forge ui`"""

import threading
import webbrowser

from forge.cli import serve
from forge.cli.shell import Json, new_app
lazy from forge.web.server import Address

app = new_app()


@app.command()
def ui(port: serve.Port = None, new_token: serve.NewToken = False, json: Json = False) -> None:
    """Serve the page, and open it in your browser."""
    serve.run(port, new_token, json, _open)


def _open(address: Address) -> None:
    # Some browsers' commands return only when their window closes.
    threading.Thread(target=webbrowser.open, args=[f"{address.origin}/?ticket={address.ticket}"], daemon=True).start()
