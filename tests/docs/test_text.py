"""What the manual says holds for the product, as far as that shows without running it."""

import ast
import re
import shlex
import tomllib
from itertools import groupby, pairwise

import pytest
import typer
from pydantic import ValidationError

from forge.cli.verbs import CONTROLLER_VERBS, OWN_VERBS
from forge.workspace.config import Config
from forge.workspace.revisions.site import RevisionSettings
from forge.workspace.routing import Routing
from forge_evolution.model_choice import ModelChoice
from forge_evolution.policy import Policy
from forge_evolution.suite import Suite
from tests.docs import reference
from tests.docs.manual import PAGES, ROOT, blocks, spans, tokens


def problems(find):
    return [f"{page}: {problem}" for page in PAGES for problem in find(page)]


@pytest.mark.parametrize(("name", "text"), reference.pages().items(), ids=["commands", "settings"])
def test_the_reference_is_current(name, text):
    assert (reference.FOLDER / name).read_text() == text, "Run `make reference`."


def unreadable_toml(page):
    for block in blocks(page, "toml"):
        table, refusals = tomllib.loads(block), []
        # Each model refuses keys that are not its own. An excerpt of a suite may leave out the cases.
        for model in (Config, Suite, Policy, RevisionSettings, Routing, ModelChoice):
            try:
                model.model_validate({"cases": "cases.csv"} | table if model is Suite else table)
                break
            except ValidationError as error:
                refusals.append(f"{model.__name__}: {error.errors()[0]['msg']}")
        else:
            yield f"{block}{refusals}"


def test_every_toml_block_is_a_file_that_forge_reads():
    assert problems(unreadable_toml) == []


def forge_commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        if "forge " in line:
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for _, group in groupby(lexer, lambda word: bool(word) and not word.strip("&|;<>")):
                words = list(group)
                while words and re.match(r"\w+=", words[0]):
                    del words[0]
                if words[:1] == ["forge"] and words[1:]:
                    yield words[1:]


def resolve(words):
    verb, *rest = words
    if verb not in CONTROLLER_VERBS | OWN_VERBS:
        raise LookupError(f"no verb {verb}")
    command = reference.command_of(verb)
    if rest and hasattr(command, "commands"):
        return command.commands[rest[0]], rest[1:]
    return command, rest


def wrong_command_lines(page):
    for words in forge_commands("\n".join(blocks(page, "sh"))):
        try:
            command, rest = resolve(words)
            command.make_context(words[0], rest).close()
        except (LookupError, typer.TyperException) as error:
            yield f"forge {shlex.join(words)}: {error!r}"


def test_every_command_line_parses():
    assert problems(wrong_command_lines) == []


def wrong_mentions(page):
    """A sentence may name a command without all that it requires."""
    for words in forge_commands("\n".join(span.content for span in spans(page, "code_inline"))):
        if words[0] in ("VERB", "--help", "--version"):
            continue
        try:
            command, rest = resolve(words)
        except LookupError as error:
            yield f"forge {shlex.join(words)}: {error!r}"
            continue
        known = {"--help", *(name for parameter in command.params for name in parameter.opts)}
        yield from (
            f"forge {words[0]} {name}" for name in re.findall(r"--[a-z-]+", " ".join(rest)) if name not in known
        )


def test_every_command_and_option_in_a_sentence_exists():
    assert problems(wrong_mentions) == []


def anchors(page):
    """As GitHub makes them from headings."""
    headings = [text.content for opening, text in pairwise(tokens(page)) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for span in spans(page, "link_open", "image"):
        if "://" not in (link := span.attrs.get("href") or span.attrs["src"]):
            path, _, anchor = link.partition("#")
            yield link, ((ROOT / page).parent / path if path else ROOT / page).resolve(), anchor


def broken_links(page):
    return (link for link, file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file)))


def test_every_link_and_anchor_resolves():
    assert problems(broken_links) == []


def test_the_readme_leads_to_every_page():
    listed = {file for _, file, _ in links("README.md")}
    assert [page for page in PAGES[1:] if not listed & {(ROOT / page).resolve(), (ROOT / page).resolve().parent}] == []


def test_every_python_block_is_python():
    for page in PAGES:
        for block in blocks(page, "python"):
            ast.parse(block, page)


def test_the_developers_page_lists_every_package_that_ci_installs():
    (pairs,) = re.findall(r"for pair in (.*); do", (ROOT / ".ci/run").read_text())
    (listed,) = re.findall(r"apt install (.*)", (ROOT / "docs/architecture.md").read_text())
    assert set(listed.split()) == {pair.partition(":")[2] for pair in pairs.split()}
