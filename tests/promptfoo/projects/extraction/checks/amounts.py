import json


def total_in(output):
    return json.loads(output)["total"]
