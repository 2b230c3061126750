"""Runs the tests and writes JUnit XML, as `pytest --junitxml` does, with nothing to install."""

import sys
import unittest
from pathlib import Path
from xml.etree import ElementTree

sys.path.append("src")
report = ElementTree.Element("testsuite")


class Result(unittest.TestResult):
    def startTest(self, test):
        self.entry = ElementTree.SubElement(report, "testcase", name=test.id())

    def addError(self, test, error):
        ElementTree.SubElement(self.entry, "failure", message=repr(error[1]))

    addFailure = addExpectedFailure = addError

    def addSubTest(self, test, subtest, error):
        if error:
            self.addError(test, error)

    def addSkip(self, test, reason):
        ElementTree.SubElement(self.entry, "skipped", message=reason)


unittest.defaultTestLoader.discover(str(Path(__file__).parent / "tests")).run(Result())
ElementTree.ElementTree(report).write(sys.argv[1])
