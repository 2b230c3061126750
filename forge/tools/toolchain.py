"""The user's compilers, interpreters and their libraries: what a command needs from outside the workspace."""

import os
import site
from collections.abc import Callable, Iterator
from pathlib import Path

# A variable that moves the folder, its usual place, and the parts of it that hold programs and no credentials.
_MANAGERS = (
    ("CARGO_HOME", "~/.cargo", ("bin", "registry", "git/checkouts")),
    ("RUSTUP_HOME", "~/.rustup", ("",)),
    ("PYENV_ROOT", "~/.pyenv", ("",)),
    ("RBENV_ROOT", "~/.rbenv", ("",)),
    ("NVM_DIR", "~/.nvm", ("versions",)),
    ("VOLTA_HOME", "~/.volta", ("bin", "tools", "layout.v3", "layout.v4")),
    ("ASDF_DATA_DIR", "~/.asdf", ("bin", "lib", "installs", "plugins", "shims")),
    ("MISE_DATA_DIR", "~/.local/share/mise", ("installs", "plugins", "shims")),
    ("UV_PYTHON_INSTALL_DIR", "~/.local/share/uv/python", ("",)),
    ("UV_TOOL_DIR", "~/.local/share/uv/tools", ("",)),
    ("PIPX_HOME", "~/.local/share/pipx", ("venvs", "shared")),
    ("GOMODCACHE", "~/go/pkg/mod", ("",)),
    ("JAVA_HOME", "", ("",)),
)
_INHERITED = ("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "USER", "TZ")
_LINKED_PROGRAMS = ("python3", "python", "node", "npm", "go", "java", "ruby", "cargo")
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg", "ssl/cacert.pem", "share/terminfo")
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/")


def variables() -> dict[str, str]:
    """A command's HOME is a scratch folder, so each manager is told where the real one has its files."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= {name: str(home) for name, home, _ in _homes()}
    if os.path.isdir(site.getusersitepackages()):
        env["PYTHONUSERBASE"] = site.getuserbase()
    return env | {"PATH": os.pathsep.join(map(str, _path())) or os.defpath}


def paths(workspace: Path, is_writable: Callable[[Path], bool]) -> list[Path]:
    """Nothing that a command could have written decides what the next one may read, except to name a Python."""
    found = [home / part for _, home, parts in _homes() for part in parts]
    for _, home, _ in _homes():
        # A manager can list an installation that lies elsewhere, as `rustup toolchain link` does.
        for version in (*home.glob("versions/*"), *home.glob("toolchains/*")):
            if version.is_symlink() and not is_writable(version.parent.resolve()):
                found += _prefix_of(version.resolve() / "bin")
    environments = [workspace / ".venv", workspace / "venv", *(folder.parent for folder in _path())]
    for folder in _path():
        if not is_writable(folder) and not is_writable(folder.resolve()):
            found.append(folder)
            for program in (folder / name for name in _LINKED_PROGRAMS):
                if program.exists():
                    found += _prefix_of(program.resolve().parent)
            found += _prefix_of(folder)
    for environment in dict.fromkeys(environments):
        found += _base_python(environment, is_writable)
    found.append(Path(site.getusersitepackages()))
    home = Path.home().resolve()
    return [
        path
        for path in dict.fromkeys(found)
        if os.path.exists(path)
        and not (is_writable(path) or home.is_relative_to(path.resolve()))
        # Every sandbox shows the system, and each further path costs a mount for each command.
        and not f"{path.resolve()}/".startswith(_SYSTEM)
    ]


def _homes() -> Iterator[tuple[str, Path, tuple[str, ...]]]:
    for name, usual, parts in _MANAGERS:
        if os.path.isabs(home := os.environ.get(name) or os.path.expanduser(usual)) and os.path.isdir(home):
            yield name, Path(home), parts


def _path() -> list[Path]:
    return [Path(folder) for folder in dict.fromkeys(os.get_exec_path()) if os.path.isabs(folder)]


def _prefix_of(programs: Path) -> list[Path]:
    """Never a whole prefix, which may be the home folder or another project."""
    if programs.name != "bin" or programs.parent == Path.home():
        return []
    return [programs.parent / part for part in _PREFIX_PARTS]


def _base_python(environment: Path, is_writable: Callable[[Path], bool]) -> list[Path]:
    program = environment / "bin" / "python"
    if not (os.path.isfile(environment / "pyvenv.cfg") and program.exists()):
        return []
    prefix = program.resolve().parent.parent
    if is_writable(prefix) or not any(prefix.glob("lib*/python3*/os.py")):
        return []
    # The environment's link may lead there through further links, as pyenv's and uv's do.
    named = program.parent / program.readlink() if program.is_symlink() else program
    while is_writable(named) and named.is_symlink():
        named = named.parent / named.readlink()
    return [*_prefix_of(prefix / "bin"), *([named] if named.resolve().is_relative_to(prefix / "bin") else [])]
