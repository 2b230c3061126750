"""An MCP server without the SDK, which starts at once and can misbehave. It ignores cancellations."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

NAMES = ["run", "a.b", "a/b", "a_b", "x" * 80, "x" * 81]


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def answer(request):
    params = request.get("params", {})
    if request["method"] == "initialize":
        about = {"name": "plain", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if request["method"] == "tools/list":
        page = len(params["cursor"]) + 1 if "cursor" in params else 0
        tool = {"name": NAMES[page], "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        if "wordy" in sys.argv and page:
            tool["description"] = "x" * 2**18
        # The first cursor is empty, which is not the end.
        more = {"nextCursor": "" if "endless" in sys.argv else "." * page} if page + 1 < len(NAMES) else {}
        return {"tools": [tool], **more}
    if params["name"] != "run":
        return text(params["name"])
    value = eval(params["arguments"]["code"], globals() | {"os": os, "subprocess": subprocess, "Path": Path})
    return value if isinstance(value, dict) else text(value)


def reply(request):
    try:
        body = {"result": answer(request)}
    except Exception as error:
        body = {"error": {"code": -32601, "message": repr(error)}}
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}) + "\n")
    sys.stdout.flush()


if __name__ == "__main__":
    print("A banner, which is not JSON.", flush=True)
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            threading.Thread(target=reply, args=[message]).start()
