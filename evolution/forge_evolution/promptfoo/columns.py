"""A test's vars as a case's columns, such that Forge's engine makes the same request of them."""

import re
from typing import Any

from forge.protocol.mistakes import mistake
from forge_evolution.promptfoo.gaps import Findings, Untranslatable
from forge_evolution.promptfoo.nunjucks import as_text
from forge_evolution.promptfoo.prompts import Prompt, is_conversation
from forge_evolution.promptfoo.templates import MARKUP, Templates, tags


class Inputs:
    def __init__(self, prompt: Prompt, api: str, templates: Templates, findings: Findings, where: str) -> None:
        self._prompt, self._api, self._templates, self._findings = prompt, api, templates, findings
        self._template = "\n".join(prompt.templates)
        try:
            self._names = templates.names(self._template)
        except Untranslatable as error:
            raise mistake(where, error.why, "Rewrite that part of the prompt in Jinja's syntax.") from None
        self.used = self._names.union(*map(templates.names, prompt.dumps.values()))
        code = tags(self._template)
        logic = " ".join(tag for tag in code if not re.fullmatch(r"\{\{-?\s*\w+\s*-?\}\}", tag))
        self._only_printed = self._names - set(re.findall(r"\w+", logic))
        self._optional = set(re.findall(r"(\w+)\s*(?:\|\s*d(?:efault)?\b|is\s+(?:not\s+|un)?defined)", logic))
        if "_conversation" in self._names:
            findings.gap("_conversation", where, "Forge runs each case alone, so the conversation so far is empty.")

    def columns(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        if "env" in self._names - values.keys():
            cure = "Pass the value as a var in defaultTest, unless it is a secret."
            raise mistake(self._prompt.paths[0], "a prompt in Forge cannot read the environment.", cure)
        columns = {name: self._column(name, values) for name in values}
        for column, template in self._prompt.dumps.items():
            columns[column] = self._templates.render(template, columns)
        for name in sorted(self._names - columns.keys() - self._optional):
            self._findings.note(f"A test lacks '{name}', which promptfoo takes as empty. So do the cases.")
            columns[name] = ""
        for name in self._only_printed & columns.keys():
            columns[name] = as_text(columns[name])
        self._compare(columns, where)
        return columns

    def _column(self, name: str, values: dict[str, Any]) -> Any:
        """promptfoo renders a var for a text prompt. Forge never renders a case, so that is done once, here."""
        value = values[name]
        if name not in self.used or not isinstance(value, str) or not MARKUP.search(value):
            return value
        if re.search(r"\{\{\s*env\b", value):
            return self._templates.render(value, values)
        if self._prompt.is_chat or not tags(value) or self._templates.names(value) - values.keys():
            return value
        return self._templates.render(value, values)

    def _compare(self, columns: dict[str, Any], where: str) -> None:
        try:
            ours = self._templates.render_as_forge(self._template, columns)
        except Untranslatable as error:
            raise mistake(where, error.why, f"Correct the test or the prompt, {self._prompt.paths[0]}.") from None
        try:
            if ours != self._templates.render(self._template, columns):
                raise Untranslatable("template", "The prompt prints a boolean, null or list, which Forge spells anew.")
        except Untranslatable as error:
            self._findings.gap(error.kind, where, f"{error.why} The request may differ.")
        if self._prompt.is_chat:
            return
        if is_conversation(ours) or (self._api == "anthropic" and re.search(r"(?m)^\s*(system|user|assistant):", ours)):
            self._findings.gap("roles", where, "promptfoo splits this text into messages. Forge sends it as one.")
        elif self._api == "anthropic" and re.search(r"\s\n|\n\s", ours.strip()):
            self._findings.note("promptfoo strips indents and blank lines from text for Anthropic. Forge does not.")
