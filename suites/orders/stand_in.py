"""Stands in for a model, offline: it calls the tool that shares most words with the request."""

import re


def answer(request):
    text = request["messages"][-1]["content"]
    shared = {
        tool["name"]: len(words(text) & words(f"{tool['name']} {tool['description']}"))
        for tool in (entry["function"] for entry in request["tools"])
    }
    name, number = max(shared, key=shared.get), re.search(r"\d+", text)
    if not (shared[name] and number):
        return "Is there anything else that I can do?"
    return {"tool_calls": [{"name": name, "arguments": {"order": int(number[0])}}]}


def words(text):
    return set(re.findall("[a-z]{4,}", text.lower()))
