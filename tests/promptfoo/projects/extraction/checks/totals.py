from amounts import total_in


def get_assert(output, context):
    return total_in(output) == context["vars"]["total"]


def closeness(output, context):
    score = max(0, 1 - abs(total_in(output) - context["vars"]["total"]) / context["config"]["scale"])
    return {"pass": True, "score": score, "reason": "distance from the total"}
