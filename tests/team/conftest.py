import pytest

from tests.project import Project, git


class Team:
    """A bare remote, and clones of it."""

    def __init__(self, first):
        self.first, self.remote = first, first.root.with_name("remote.git")

    def start(self, *, shared=True, **settings):
        first = self.first.create(**settings)
        git(first.root.parent, "init", "-q", "--bare", self.remote)
        git(first.root, "remote", "add", "origin", self.remote)
        first.commit()
        git(first.root, "push", "-q", "-u", "origin", "main")
        if shared:
            first.api().push()
        return first

    def clone(self, name, *options, init=True):
        git(self.remote.parent, "clone", "-q", *options, self.remote.as_uri(), name)
        clone = Project(self.remote.with_name(name), self.first.url)
        if init:
            clone.api().init()
        return clone

    def refuse_pushes(self):
        hook = self.remote / "hooks" / "pre-receive"
        hook.write_text("#!/bin/sh\nexit 1\n")
        hook.chmod(0o755)
        return hook


@pytest.fixture
def team(project):
    return Team(project)
