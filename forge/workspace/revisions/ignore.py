"""Git's ignore rules as a value, so that those of a revision can be asked as well as those of the present."""

import re
import warnings
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from blake3 import blake3
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

_CLASSES = {
    b"alnum": b"a-zA-Z0-9",
    b"alpha": b"a-zA-Z",
    b"blank": b" \t",
    b"digit": b"0-9",
    b"lower": b"a-z",
    b"space": b" \t\n\r",
    b"upper": b"A-Z",
    b"xdigit": b"a-fA-F0-9",
}
# pathspec lets a pattern match all that lies below a path too, and git asks about one path at a time.
# The same last segment on the pattern and on the path leaves only the exact match.
_END = b"/x"
_WILDCARD = re.compile(rb"[*?[\\]")


class Source(NamedTuple):
    """One file of rules."""

    kind: bytes
    """GIT, FORGE, REPOSITORY, which also ends the reach of git's rules from further up, or TRACKED."""
    prefix: bytes
    """For a file above the workspace, the way from its folder down to the workspace."""
    text: bytes


GIT, FORGE, REPOSITORY = b"git", b"forge", b"repository"
TRACKED = b"tracked"
"""Lists, percent-encoded, the paths that git's rules match but that git tracks, and so does not ignore."""
RULE_FILES = {b".gitignore": GIT, b".forgeignore": FORGE}


class Rules(NamedTuple):
    """All the rules that hold in one folder. A folder's path is empty or ends with `/`."""

    key: bytes = b""
    """Equal for equal rules."""
    layers: tuple[tuple[Source, int], ...] = ()
    """Each with the length of its folder's path. The first that matches decides."""
    tracked: frozenset[bytes] = frozenset()
    """The paths of a TRACKED source, and the folders above them."""

    def within(self, folder: bytes, sources: tuple[Source, ...]) -> Rules:
        key, layers, tracked = self
        for source in sources:
            key = blake3(b"\0".join((key, folder, *source))).digest()
            if source.kind == TRACKED:
                paths = list(map(unquote_to_bytes, source.text.split()))
                tracked = frozenset(paths).union(up + name for path in paths for up, name in _steps(path))
                continue
            if source.kind == REPOSITORY:
                layers = tuple(layer for layer in layers if layer[0].kind == FORGE)
            # Any .forgeignore outranks any of git's files, so one line at the top can bring a path back.
            layers = tuple(sorted(((source, len(folder)), *layers), key=lambda layer: layer[0].kind != FORGE))
        return Rules(key, layers, tracked)

    def ignores(self, folder: bytes, name: bytes, is_folder: bool) -> bool:
        """Assumes that `folder` itself is not ignored."""
        kind, verdict = self._match(folder, name, is_folder)
        if kind == FORGE or not self.tracked:
            return verdict
        if folder + name in self.tracked:
            return False
        # An ignored folder that is entered for the sake of a tracked file still hides the rest.
        return verdict or (folder[:-1] in self.tracked and any(self._match(*up, True)[1] for up in _steps(folder)))

    def _match(self, folder: bytes, name: bytes, is_folder: bool) -> tuple[bytes, bool]:
        """The kind of source that decides, and whether it ignores."""
        name += _END
        for source, depth in self.layers:
            if depth > len(folder):
                continue
            on_names, on_paths, verdicts = _compiled(source.text, is_folder)
            if (line := max(on_names.last(name), on_paths.last(source.prefix + folder[depth:] + name))) >= 0:
                return source.kind, verdicts[line]
        return GIT, False


class _Lines:
    """Those without a wildcard, which are most of a generated file, are looked up. The rest make one expression."""

    def __init__(self, globs: dict[bytes, int]) -> None:
        self._exact: dict[bytes, int] = {}
        choices = []
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            # Last first, so that one search finds the line that decides.
            for glob, number in sorted(globs.items(), key=lambda pair: -pair[1]):
                if not _WILDCARD.search(glob):
                    self._exact[glob + _END] = number
                elif regex := _regex(glob):
                    choices.append(b"%s(?P<n%d>)" % (regex, number))
            self._search = re.compile(b"|".join(choices) or b"(?!)", re.DOTALL).fullmatch

    def last(self, path: bytes) -> int:
        """The number of the last line that matches, or -1."""
        hit = self._search(path)
        return max(self._exact.get(path, -1), int(str(hit.lastgroup)[1:]) if hit else -1)


def _steps(path: bytes) -> list[tuple[bytes, bytes]]:
    """The folder and the name of each folder on the way to `path`."""
    return [(path[: step.start()], step[1]) for step in re.finditer(rb"([^/]+)/", path)]


@lru_cache(maxsize=4096)
def _compiled(text: bytes, is_folder: bool) -> tuple[_Lines, _Lines, list[bool]]:
    """The lines about names, those about paths, and whether each ignores."""
    on_names: dict[bytes, int] = {}
    on_paths: dict[bytes, int] = {}
    verdicts: list[bool] = []
    for line in text.removeprefix(BOM_UTF8).split(b"\n"):
        line = re.sub(rb"(\\.| ++(?!$))| +$", rb"\1", line.removesuffix(b"\r"))
        glob = line.removeprefix(b"!").removesuffix(b"/")
        if glob and not line.startswith(b"#") and (is_folder or not line.endswith(b"/")):
            (on_paths if b"/" in glob else on_names)[glob.removeprefix(b"/")] = len(verdicts)
            verdicts.append(not line.startswith(b"!"))
    return _Lines(on_names), _Lines(on_paths), verdicts


def _regex(glob: bytes) -> bytes | None:
    """None for a malformed pattern, which in git matches nothing."""
    glob = re.sub(rb"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), glob)
    # A slash between brackets is no separator. No name holds one, and none holds a NUL either.
    glob = re.sub(rb"(\\.)|\[[!^]?\]?[^\]]*\]", lambda found: found[1] or found[0].replace(b"/", b"\0"), glob)
    try:
        regex, _ = GitIgnoreSpecPattern.pattern_to_regex(b"/" + glob + b"/*" * (glob.split(b"/")[-1] == b"**") + _END)
        if not regex:
            return None
        joinable = _atomic(bytes(regex).replace(b"(?P<ps_d>/)", b"/"))
        # Compiling is the slow part, and only brackets can be malformed.
        return re.compile(joinable).pattern if b"[" in glob else joinable
    except ValueError, re.error:
        return None


def _atomic(regex: bytes) -> bytes:
    """What lies between two stars may as well match at its first place. Trying the others takes exponential time."""
    star, stars = re.escape(b"[^/]*"), re.escape(b"(?:/.+)?")
    regex = re.sub(star + rb"((?:\[\^/\]|[^/])*?)(?=%s)" % star, rb"(?>[^/]*?\1)", regex)
    return re.sub(rb"(?s)%s(.*?)(?=%s)" % (stars, stars), rb"(?>(?:/.+?)??\1(?=/))", regex)


def plain(source: Source) -> Source:
    """With no NUL, which parts the fields of a stored source."""
    kind, _, text = source
    if kind != FORGE:
        # Git reads a line only up to its first NUL.
        return source._replace(text=re.sub(rb"\0.*", b"", text))
    if text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):  # as `echo` in PowerShell writes it
        text = text.decode("utf-16", "replace").encode()
    return source._replace(text=text.replace(b"\0", b""))
