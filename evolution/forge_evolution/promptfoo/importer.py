"""From a promptfoo config to a draft of a target."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from forge.protocol.files import File, Files
from forge.protocol.mistakes import mistake
from forge.protocol.text import counted
from forge.workspace.config import CONFIG_FILE, Config
from forge.workspace.settings import parse_toml, validate
from forge_evolution.cases.columns import ASSERT, ID, RESERVED, Columns, column_key
from forge_evolution.cases.files import MAX_BYTES
from forge_evolution.context import Capability, Context
from forge_evolution.drafts import Added, Draft, config_file, earlier_addition, install, name_after
from forge_evolution.policy import recommend
from forge_evolution.promptfoo import prompts, providers, python_assertions, variables
from forge_evolution.promptfoo.assertions import RUNNER, Checks, Subject
from forge_evolution.promptfoo.choice import is_among
from forge_evolution.promptfoo.columns import Inputs
from forge_evolution.promptfoo.gaps import Findings, Untranslatable
from forge_evolution.promptfoo.project import DATA, Project
from forge_evolution.promptfoo.templates import Templates, sandboxed_templates
from forge_evolution.promptfoo.tests import MAX_TESTS, Test, Written, read_tests
from forge_evolution.scorers import ASSERTIONS

_READ = {"prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "assertionTemplates", "env"}
_READ |= {"$schema", "evaluateOptions", "commandLineOptions"}
_CHANGES_RESULTS = {"extensions", "nunjucksFilters", "redteam"}
_RUN_OPTIONS = {"cache", "delay", "maxConcurrency", "output", "progressBar", "repeat", "share", "showProgressBar"}
_RUN_OPTIONS |= {"table", "verbose", "watch", "write"}
_TEST_OPTIONS = {"provider", "disableDefaultAsserts", "disableVarExpansion", "runSerially"}
_SHORTEST_SECRET = 16


def import_promptfoo(
    context: Context,
    config: str | Path,
    *,
    name: str | None = None,
    prompt: str | None = None,
    provider: str | None = None,
    grader: str | None = None,
    accept: Collection[str] = (),
    command_id: str | None = None,
) -> Added:
    """Writes nothing while a gap's kind is not in `accept`. The error then has the gaps in its details."""
    context.require(Capability.REGISTER)
    workspace = context.adopt_folder()
    path = (context.folder / config).resolve()
    if path.is_dir():
        usual = [path / f"promptfooconfig{suffix}" for suffix in DATA]
        path = next(filter(Path.is_file, usual), usual[0])
    command = context.command(
        Capability.REGISTER, command_id, str(path), name, prompt, provider, grader, sorted(accept)
    )
    if earlier := earlier_addition(context, command):
        return earlier
    project = Project(workspace.root, path)
    sandbox = parse_toml(Config, config_file(workspace)[CONFIG_FILE].data, CONFIG_FILE).sandbox
    with sandboxed_templates(workspace, sandbox) as templates:
        draft = _Import(project, templates, name, prompt, provider, grader).draft(accept)
    return install(context, command, draft)


class _Import:
    def __init__(
        self,
        project: Project,
        templates: Templates,
        name: str | None,
        prompt: str | None,
        provider: str | None,
        grader: str | None,
    ) -> None:
        self._project, self._findings = project, (findings := Findings())
        self._source = source = prompts.choose_prompt(project, prompt)
        self._provider = providers.choose_provider(project, provider)
        self._name = name or name_after(source.path or project.folder)
        try:
            self._model = providers.translate(project, findings, self._provider, source.entry.config)
        except Untranslatable as error:
            cure = "Name a chat model with --provider openai:chat:MODEL. OPENAI_BASE_URL gives it another server."
            raise mistake(self._provider.where, error.why, cure) from None
        self._prompt = prompts.translate(project, findings, source, self._name)
        self._inputs = Inputs(self._prompt, self._model["api"], templates, findings, self._prompt.paths[0])
        self._checks = Checks(project, findings, templates, self._name, self._model, grader)
        self._review_the_config()

    def draft(self, accept: Collection[str]) -> Draft:
        findings, file, folder = self._findings, self._project.file, f"suites/{self._name}"
        cases = self._identify([*self._cases()])
        findings.require(accept, file)
        if not cases:
            raise mistake(file, "no test is left with an assertion that can fail.", "Add 'assert' to the tests.")
        suite: dict[str, Any] = {"version": "1", "cases": "cases.yaml"}
        files = {**self._prompt.files, f"{folder}/cases.yaml": File(dump_cases(cases).encode())}
        columns = {column for case in cases for column in case} - {ID, ASSERT}
        checked, unsent = self._checks.names | self._checks.functions.words, columns - self._inputs.used
        if unused := sorted(unsent - checked):
            findings.note(f"Neither the prompt nor an assertion names these vars: {', '.join(unused)}.")
        if hidden := sorted(unsent & checked):
            suite["hidden"] = hidden
            findings.note(f"Only assertions use {', '.join(hidden)}, so the prompt cannot. See 'hidden' in suite.toml.")
        if self._checks.functions.in_use:
            files[f"{folder}/{RUNNER}"] = File(Path(python_assertions.__file__).read_bytes())
            suite["scorer_files"] = sorted(self._checks.functions.files)
        if findings.gaps:
            files[f"{folder}/not-imported.txt"] = File(findings.listing(file).encode())
        _refuse_secrets(self._project.config, files, file)
        policy, why = recommend(len(cases), ASSERTIONS)
        server = self._model.get("base_url", self._model["api"])
        notes = [f"The model is {self._model['model']} at {server}.", *findings.notes, why]
        notes += [f"Accepted: {gap}" for gap in findings.gaps]
        return Draft(self._name, self._prompt.paths, suite, policy, self._model, files, notes, self._checks.judges)

    def _review_the_config(self) -> None:
        config, file = self._project.config, self._project.file
        self._findings.unknown((key for key in config.keys() & _CHANGES_RESULTS if config[key]), file)
        self._findings.ignore(config.keys() - _READ - _CHANGES_RESULTS)
        for section in ("evaluateOptions", "commandLineOptions"):
            options = validate(Written, config.get(section) or {}, where := f"{file}, {section}").unknown
            self._findings.unknown(options - _RUN_OPTIONS, where)
            self._findings.ignore(options & _RUN_OPTIONS, section)
        switches = {key for key in config.get("env") or () if key.startswith("PROMPTFOO_")}
        self._findings.unknown(switches - {"PROMPTFOO_CSV_DELIMITER"}, f"{file}, env")
        if (self._project.folder / ".env").is_file():
            self._findings.note("promptfoo loads .env, and Forge does not. Check the model's address, and set its key.")

    def _cases(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each case, with the name that it would like."""
        project, findings = self._project, self._findings
        unchecked, count, size = [], 0, 0
        for number, (where, test) in enumerate(read_tests(project, findings), 1):
            if not self._applies(test, where):
                continue
            for written in variables.combinations(project, test, where):
                if (count := count + 1) > MAX_TESTS:
                    raise mistake(where, f"there are more than {MAX_TESTS:,} tests.", "Split the project.")
                try:
                    values = variables.resolve(project, findings, written, where)
                    columns = self._inputs.columns(values, where)
                except Untranslatable as error:
                    findings.gap(error.kind, where, f"{error.why} The test is left out.")
                    continue
                if reserved := next((name for name in columns if column_key(name) in RESERVED), None):
                    raise mistake(where, f"Forge reserves the name '{reserved}'.", "Rename the var, or unindent it.")
                if checks := self._checks.translate(Subject(test, values, columns, where)):
                    # Each case gets its own copy of a file that many tests share.
                    if (size := size + len(str((columns, checks)))) > MAX_BYTES:
                        what = f"the cases come to more than {MAX_BYTES // 2**20} MB."
                        raise mistake(where, what, "Split the project, or move text that they share into the prompt.")
                    title = re.sub(r"\W+", "-", test.description.lower())[:60].strip("-")
                    yield title or f"test-{number}", {**columns, ASSERT: checks}
                else:
                    unchecked.append(where)
        if unchecked:
            places = "; ".join(dict.fromkeys(unchecked))
            findings.note(f"Left out {counted(len(unchecked), 'test')} in which nothing can fail: {places}.")

    def _applies(self, test: Test, where: str) -> bool:
        if not (is_among(self._source, test.prompts) and is_among(self._provider, test.providers)):
            self._findings.gap("other-target", where, "The test names other prompts or providers, and is left out.")
            return False
        options = {key for key, value in test.options.items() if value not in (None, "")}
        self._findings.unknown(test.unknown | (options - _TEST_OPTIONS), where)
        self._findings.ignore(options & {"runSerially"} | test.model_fields_set & {"metadata"}, "tests")
        return True

    def _identify(self, named: list[tuple[str, dict[str, Any]]]) -> list[dict[str, Any]]:
        """`id` is a column like any other, so a var of that name has to serve as the cases' ids."""
        spellings = {name: None for _, case in named for name in case}
        Columns().admit(tuple(spellings), f"{self._project.file}, vars")
        if own := next((name for name in spellings if column_key(name) == ID), None):
            ids = {str(case.get(own) or "").strip() for _, case in named} - {""}
            if len(ids) < len(named):
                what = f"Forge names cases by '{own}', and that var is missing or repeated in some."
                raise mistake(self._project.file, what, "Rename the var.")
            return [case for _, case in named]
        totals, seen = Counter(title for title, _ in named), Counter[str]()
        cases = []
        for title, case in named:
            seen[title] += 1
            cases.append({ID: title if totals[title] == 1 else f"{title}.{seen[title]}", **case})
        return cases


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, text: str) -> yaml.ScalarNode:
        # Forge's reader takes a few spellings for numbers that this writer takes for text.
        style = "|" if "\n" in text else "'" if re.match(r"-?\d", text) else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.text)


def dump_cases(cases: list[dict[str, Any]]) -> str:
    return yaml.dump(cases, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _refuse_secrets(value: Any, files: Files, config: str) -> None:
    """An anchor or a $ref can carry a provider's key into a var or an assertion."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            _refuse_secrets(item, files, config)
        elif re.search("(?i)api.?key$", str(key)) and len(secret := str(item)) >= _SHORTEST_SECRET:
            for path in (path for path, file in files.items() if secret.encode() in file.data):
                raise mistake(config, f"the value of '{key}' would be copied into {path}.", "Take it out of the tests.")
