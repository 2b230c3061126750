"""Stands in for a model, offline: it reads the first skill that it is told of, and runs the command in it."""

import re


def answer(request):
    instructions, task, *steps = (message["content"] or "" for message in request["messages"])
    if not steps and (skill := re.search(r"\(file: (.*)\)", instructions)):
        return call("Read", file_path=skill[1])
    if len(steps) == 2 and (block := re.search(r"```sh\n(?: *\d+\t)?(.*)", steps[1])):
        return call("shell_command", command=block[1].replace("ENTRY", task.partition(": ")[2]))
    return "Done."


def call(name, **arguments):
    return {"tool_calls": [{"name": name, "arguments": arguments}]}
