"""The gate's verdicts as JUnit XML: one test for each target, so that a CI host shows what the exit status says."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from forge.protocol.text import visible
from forge_evolution.gate.outcome import Outcome
from forge_evolution.views import wording

_TAGS = {
    "rejected": "failure",
    "inconclusive": "failure",
    "error": "error",
    "not_evaluated": "skipped",
    "unchanged": "skipped",
}
_MOST_EXAMPLES = 50


def render(outcome: Outcome) -> str:
    tags = [_TAGS.get(finding.verdict) for finding in outcome.targets.values()]
    counts = {
        key: str(tags.count(tag)) for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped"))
    }
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {"name": "forge gate", "tests": str(len(tags)), **counts})
    for name, finding in outcome.targets.items():
        report, lines = finding.report, [finding.reason, *finding.notes]
        test = SubElement(suite, "testcase", classname="forge", name=name, time=str(report.seconds if report else 0))
        if report:
            for metric, result in report.metrics.items():
                lines.append("{}: {} -> {}, {} points ({})".format(metric, *wording.figures(result)))
            lines += [wording.changes(report), *wording.remarks(report)]
            for row in report.changed_rows(outcome.read, _MOST_EXAMPLES)["broken"]:
                before, after = (wording.outcome(row[side])[:500] for side in ("baseline", "candidate"))
                lines.append(f"broken {row['case']}: {before} -> {after}")
        tag = _TAGS.get(finding.verdict)
        detail = SubElement(test, tag, message=_text(finding.reason)) if tag else SubElement(test, "system-out")
        detail.text = "\n".join(map(_text, lines))
    indent(root)
    return tostring(root, "unicode", xml_declaration=True) + "\n"


def _text(text: str) -> str:
    """GitLab and Jenkins attach the file that `[[ATTACHMENT|path]]` names."""
    return visible(text).replace("[[ATTACHMENT", "[\\[ATTACHMENT")
