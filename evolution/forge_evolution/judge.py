"""A target's judge: its suite, policy and provider settings, gathered into one set of files that a hash can pin."""

import json
import posixpath
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal

from forge.protocol.canonical import digest, digest_of
from forge.protocol.conversation import ToolSchema
from forge.protocol.errors import Code, ForgeError
from forge.protocol.events import require_format
from forge.protocol.files import File, Files, content_hash, covers, is_confined, select
from forge.protocol.mistakes import mistake
from forge.protocol.provider import ProviderConfig
from forge.workspace.config import Config
from forge.workspace.provider_code import provider_code
from forge.workspace.settings import parse_toml, validate
from forge.workspace.sources import Source
from forge_evolution.cases import Case, aliases, read_cases
from forge_evolution.policy import RELEASE_KEYS, Policy
from forge_evolution.records import Pin, Proof
from forge_evolution.scorers import Scoring
from forge_evolution.scorers.scorer import Scorer
from forge_evolution.statistics import Comparison, Trait
from forge_evolution.suite import Suite
lazy from forge.workspace.routing import Routing
lazy from forge_evolution.assignments import Assignments
lazy from forge_evolution.model_choice import chosen, routed
lazy from forge_evolution.scorers.text import Equals
lazy from forge_evolution.tool_schemas import read_tools

FORMAT = 1
SETTINGS_FILE = ".pulsing/judge.json"
"""Exists only in a frozen judge: the part of forge.toml that concerns this target."""
_DELIVERY_KEYS = {"publish", "observations"}
_AROUND_A_PROMPT = ("provider", "routing", "tool_schema")
"""The kinds of target whose prompt is part of the judge."""


def suite_file(suite: str) -> str:
    return suite if suite.endswith(".toml") else f"{suite}/suite.toml"


def places(suite: str, path: str) -> list[str]:
    """Where a path in the file `suite` may lead: into its own folder, or else into the workspace."""
    found = (posixpath.join(posixpath.dirname(suite), path), path)
    return [place for place in map(posixpath.normpath, found) if is_confined(place) and len(place) < 255]


class Judge:
    """Reading one checks it whole. The same code reads it from working files, a commit or the ledger."""

    def __init__(self, name: str, config: Config, source: Source) -> None:
        self.name = name
        self.target = config.target(name)
        self.files: dict[str, File] = {}
        self.source = source

        self.suite_file = suite_file(self.target.suite)
        self.suite = parse_toml(Suite, self._read(self.suite_file, f"the suite of '{name}'"), self.suite_file)
        self.policy = parse_toml(Policy, self._read(self.target.policy, f"the policy of '{name}'"), self.target.policy)
        self.cases_file = self._take(self.suite.cases, "cases")
        self.table = read_cases(self.files[self.cases_file].data, self.cases_file)
        self.scoring = Scoring(self._scorers(), self.table, self.suite_file)
        self._check_the_runner_fits()
        self.policy.check(self.scoring.graded, self.target.policy)
        self.slice_column = self._column(self.suite.slice_by, "slice_by") if self.suite.slice_by else None
        hidden = self.scoring.hidden | {self._column(column, "hidden") for column in self.suite.hidden}
        self._inputs = {column: aliases(column) for column in self.table.columns if column not in hidden}
        self.train_file = self._take(self.suite.train, "train") if self.suite.train else None

        self.providers = self._providers(config)
        self.recordings = {
            provider.recording: self._read(provider.recording, f"the recording of the provider '{provider_name}'")
            for provider_name, provider in self.providers.items()
            if provider.recording and not provider.record
        }
        self.provider_files: dict[str, Files] = {}
        """What each Python provider runs with. A version writes its prompts, so the answers are not among them."""
        for provider_name, provider in self.providers.items():
            code = provider_code(provider_name, provider, source)
            self.files |= code
            self.provider_files[provider_name] = {path: file for path, file in code.items() if path != self.cases_file}
        self.scorer_functions = {spec: self._function(spec, "a scorer") for spec in self.scoring.functions}
        for pattern in self.suite.scorer_files:
            self._take(pattern, "scorer_files")
        self._gather_runner()

        settings = {
            "format": FORMAT,
            "targets": {name: self.target.model_dump(mode="json", exclude_defaults=True, exclude=_DELIVERY_KEYS)},
            "providers": {key: p.model_dump(mode="json", exclude_defaults=True) for key, p in self.providers.items()},
        }
        self.files[SETTINGS_FILE] = File(json.dumps(settings, indent=2, sort_keys=True).encode() + b"\n")

    @classmethod
    def thaw(cls, name: str, files: Files) -> Judge:
        return cls(name, frozen_config(files), lambda patterns: select(files, patterns))

    @cached_property
    def hash(self) -> str:
        return content_hash(self.files)

    @property
    def suite_pin(self) -> Pin:
        files = {path: file for path, file in self.files.items() if path not in (SETTINGS_FILE, self.target.policy)}
        return Pin(name=self.target.suite, version=self.suite.version, hash=content_hash(files))

    @property
    def policy_pin(self) -> Pin:
        return Pin(
            name=self.target.policy, version=self.policy.version, hash=digest(self.files[self.target.policy].data)
        )

    def question(self, baseline: str) -> str:
        """Names what an evaluation asks. Comments, labels, budgets and who approves do not make it a new question."""
        parsed = (SETTINGS_FILE, self.suite_file, self.target.policy)
        return digest_of(
            [
                baseline,
                content_hash({path: file for path, file in self.files.items() if path not in parsed}),
                self.suite.model_dump(mode="json", exclude={"version", "budget"}, exclude_defaults=True),
                self.policy.model_dump(mode="json", exclude=RELEASE_KEYS, exclude_defaults=True),
                {name: provider.identity() for name, provider in self.providers.items()},
            ]
        )

    def comparison(
        self, content: str, baseline: str, *, full: bool, proof: Proof | None = None
    ) -> tuple[Comparison, int]:
        """With its seed. One question has one order, so that a rerun finds its replies saved and cannot shop around."""
        seed = int(digest_of([content, self.question(baseline)])[:12], 16)
        traits = [
            Trait(self.slice_of(case), case.must_pass or self._is_required_test(case)) for case in self.table.cases
        ]
        return Comparison(self.policy, traits, self.scoring.graded, seed=seed, full=full, proof=proof), seed

    def inputs(self, case: Case) -> dict[str, Any]:
        """What a version may see of a case: never an expected answer."""
        visible = {column: case.values[column] for column in self._inputs if column in case.values}
        return {alias: value for column, value in visible.items() for alias in self._inputs[column]} | visible

    def granted(self, kind: Literal["env", "hosts"]) -> tuple[str, ...]:
        """To the runner or to any provider."""
        holders = (self.suite.runner, *self.providers.values())
        return tuple(dict.fromkeys(name for holder in holders for name in getattr(holder, kind)))

    def case_shapes(self) -> list[Case]:
        """One case for each set of columns. Rendering these finds a missing column before anything is paid for."""
        return list({tuple(case.values): case for case in reversed(self.table.cases)}.values())

    def slice_of(self, case: Case) -> str | None:
        value = case.values.get(self.slice_column or "")
        return None if value is None else str(value).strip() or None

    @property
    def chosen_provider(self) -> str | None:
        """The provider whose model and parameters each version chooses, if this is a `provider` target."""
        return self.suite.runner.provider_name if self.target.kind == "provider" else None

    @property
    def runner_providers(self) -> tuple[str, ...]:
        runner = self.suite.runner
        return (runner.provider_name,) if runner.provider_name else runner.providers

    def admit(self, files: Files) -> None:
        """Checks a version against the schema of its kind."""
        if name := self.chosen_provider:
            chosen(self.providers[name], files, self.suite.runner.tunable)
        self.routing(files)
        self.tools(files)

    def routing(self, files: Files) -> Routing | None:
        if self.target.kind != "routing":
            return None
        return routed(files, self.runner_providers, [name for names in self._inputs.values() for name in names])

    def tools(self, files: Files) -> list[ToolSchema]:
        """Those that go to the model with the prompt."""
        written = {**self._fixed_tools, **(files if self.target.kind == "tool_schema" else {})}
        return read_tools(written) if written else []

    def may_fail(self, test: str) -> bool:
        return any(test == pattern or fnmatchcase(test, pattern) for pattern in self.suite.runner.may_fail)

    def prompt_file(self, files: Files) -> str | None:
        """The file of a version that is rendered. Its other files are there to be included."""
        if self.target.kind in _AROUND_A_PROMPT:
            return self._fixed_prompt
        if named := self.suite.runner.prompt:
            spellings = places(self.suite_file, named)
            return next((place for place in spellings if covers(self.target.paths, place)), named)
        if len(files) == 1:
            return next(iter(files))
        return self.target.paths[0] if self.target.paths[0] in files else None

    def released_prompt(self, files: Files) -> str | None:
        """The file that an application renders, if the version holds one."""
        return path if (path := self.prompt_file(files)) in files else None

    def explain(self, problem: str, case: Case) -> str:
        """Adds to a template's error what only the judge knows."""
        for column in self.table.columns:
            if column not in self._inputs and any(f"'{alias}' is undefined" in problem for alias in aliases(column)):
                return f"{problem} The column '{column}' holds expected answers, which a prompt never sees."
        return f"{problem} (Rendering {case.place}.)"

    def _is_required_test(self, case: Case) -> bool:
        return self.suite.runner.type == "tests" and not self.may_fail(case.id)

    def _scorers(self) -> tuple[Scorer, ...]:
        if self.suite.runner.type != "tests":
            return self.suite.scorers
        if self.suite.scorers:
            raise mistake(self.suite_file, "tests pass or fail by themselves.", "Remove the [[scorers]] tables.")
        if unnamed := [case for case in self.table.cases if "id" not in case.values]:
            raise mistake(unnamed[0].place, "there is no `id` to name a test.", f"Run: forge target tests {self.name}")
        return (Equals(type="equals", name="tests", value="passed"),)

    def _check_the_runner_fits(self) -> None:
        """A version that the runner would not apply would tie with any other, and could qualify on that."""
        runner, kind = self.suite.runner, self.target.kind
        problems = [
            (
                (kind == "routing") != bool(runner.providers),
                'a target of kind = "routing" and runner.providers go together.',
                'List what it may choose from, as in providers = ["small", "large"], or change its kind.',
            ),
            (
                kind == "provider" and not runner.provider_name,
                "the target chooses a model, and the runner calls none.",
                "Name a provider under [runner].",
            ),
            (
                kind == "tool_schema" and runner.is_session,
                "Forge's own agent has its own tools, and would never be offered the target's.",
                'Use type = "prompt", or a program that reads them.',
            ),
            (
                self.scoring.needs_workspace and runner.type != "agent",
                "a scorer looks at the files that an agent leaves, and there is no agent.",
                'Set type = "agent" under [runner], or remove that scorer.',
            ),
        ]
        for applies, what, cure in problems:
            if applies:
                raise mistake(self.suite_file, what, cure)

    def _providers(self, config: Config) -> dict[str, ProviderConfig]:
        names = [*self.runner_providers, *sorted(self.scoring.providers)]
        used = {name: config.provider(name, self.suite_file) for name in names}
        return used | {p.record: config.provider(p.record, f"The provider '{n}'") for n, p in used.items() if p.record}

    def _gather_runner(self) -> None:
        runner = self.suite.runner
        self.secret_paths = frozenset(self.files)
        """Never given to the runner."""
        for pattern in runner.tests:
            self._take(pattern, "runner.tests")
        self._fixed_tools = self._within(self._take(runner.tools, "runner.tools")) if runner.tools else {}
        self.runner_function = self._function(runner.function, "runner.function") if runner.function else None
        self.runner_command = [self._command_word(word) for word in runner.command]
        self._fixed_prompt = None
        if self.target.kind in _AROUND_A_PROMPT and runner.type == "prompt":
            if not runner.prompt:
                message = f"{self.suite_file}: a {self.target.kind} target has no prompt, so the suite has to name one."
                raise ForgeError(Code.VALIDATION, message, hint='Add it under [runner]: prompt = "prompts/name.md".')
            self._fixed_prompt = self._take(runner.prompt, "runner.prompt")
        named = [*self.runner_command, *(self.runner_function or ())[:1], self._fixed_prompt]
        for path in named:
            if path in self.secret_paths:
                raise ForgeError(
                    Code.VALIDATION,
                    f"{self.suite_file}: the runner names {path}, which holds answers or scoring.",
                    hint="Keep the runner's code in a file of its own. It is given each case.",
                )
        for pattern in runner.files:
            self._take(pattern, "runner.files", may_be_target=True)
        self.runner_files = {path: file for path, file in self.files.items() if path not in self.secret_paths}
        self.assignments = None
        if runner.type == "agent":
            # After the runner's files, so that no case's workspace is there to be read in another.
            self.assignments = Assignments(runner, self.table, self._inputs, self.suite_file, self._starting_files)
            if train := self.train_file:
                # Only to freeze the folders that these cases name.
                table = read_cases(self.files[train].data, train)
                columns = {column: aliases(column) for column in table.columns}
                Assignments(runner, table, columns, self.suite_file, self._starting_files)

    def _starting_files(self, folder: str, key: str) -> Files:
        place = self._take(folder, key)
        if place in self.files or not self._within(place):
            raise mistake(self.suite_file, f"{key} names {place}, which is not a folder.", "Name one.")
        if secrets := [path for path in self._within(place) if path in self.secret_paths]:
            what = f"{key} names a folder with {secrets[0]} in it, which holds answers or scoring."
            raise mistake(self.suite_file, what, "Keep what an agent starts with in a folder of its own.")
        return {path.removeprefix(f"{place}/"): file for path, file in self._within(place).items()}

    def _within(self, place: str) -> Files:
        return {path: file for path, file in self.files.items() if f"{path}/".startswith(f"{place}/")}

    def _command_word(self, word: str) -> str:
        """A file that the command names is frozen. It, or a folder of tests, is then spelt from the workspace."""
        tests = (
            place for place in places(self.suite_file, word) if word in self.suite.runner.tests and self._within(place)
        )
        return next(tests, None) or self._locate(word, whole_file=True) or word

    def _function(self, spec: str, key: str) -> tuple[str, str]:
        file, _, name = spec.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise ForgeError(
                Code.VALIDATION, f"{self.suite_file}: {key} names '{spec}'.", hint='Write it as "file.py:function".'
            )
        return self._take(file, key, may_be_target=key == "runner.function"), name

    def _take(self, path: str, key: str, *, may_be_target: bool = False) -> str:
        found = self._locate(path, may_be_target=may_be_target)
        if found is None:
            raise ForgeError(
                Code.VALIDATION,
                f"{self.suite_file}: {key} names '{path}', and there is no such file.",
                hint="Give a path inside the workspace, relative to the suite's folder or to the workspace.",
            )
        return found

    def _locate(self, path: str, *, whole_file: bool = False, may_be_target: bool = True) -> str | None:
        """Freezes what a suite's path names, and returns it as a workspace path. The suite's folder comes first."""
        for place in places(self.suite_file, path):
            if may_be_target and covers(self.target.paths, place):
                return place
            found = self.source([place])
            if place in found or (found and not whole_file):
                self.files |= {p: f for p, f in found.items() if not (may_be_target and covers(self.target.paths, p))}
                return place
        return None

    def _read(self, path: str, what: str) -> bytes:
        file = self.source([path]).get(path) if is_confined(path) else None
        if file is None:
            raise ForgeError(
                Code.VALIDATION, f"{path} ({what}) does not exist.", hint="Create it, or correct .pulsing/forge.toml."
            )
        self.files[path] = file
        return file.data

    def _column(self, name: str, key: str) -> str:
        return self.table.column(name, f"{key} in {self.suite_file}")


def frozen_config(files: Files) -> Config:
    settings = json.loads(files[SETTINGS_FILE].data)
    require_format("A frozen judge", settings.pop("format"), FORMAT)
    return validate(Config, settings, SETTINGS_FILE)
