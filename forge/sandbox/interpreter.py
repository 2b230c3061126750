"""What a Python interpreter needs to read, worked out from its layout on disk without running it."""

import site
import sys
from pathlib import Path

from forge.protocol.errors import Code, ForgeError


def python_paths(executable: Path | None = None) -> tuple[Path, ...]:
    """The interpreter, its libraries and its installed packages. Never a whole prefix, which may be a home or a
    project folder, and nothing that a `.pth` file points to."""
    program = (executable or Path(sys.executable)).absolute()
    if not program.is_file():
        raise ForgeError(Code.VALIDATION, f"There is no Python interpreter at {program}.", hint="Check the path.")
    paths = [program]
    prefixes = [program.resolve().parent.parent, program.parent.parent]
    if executable is None:
        prefixes.append(Path(sys.base_prefix))
        if site.ENABLE_USER_SITE:
            paths.append(Path(site.getusersitepackages()))
    environment = program.parent.parent
    if (config := environment / "pyvenv.cfg").is_file():
        paths += _inside(environment, config.name, program.parent.name, "lib*/python3*")
        for line in config.read_text(encoding="utf-8", errors="replace").splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "home":
                prefixes.append(Path(value.strip()).parent)
    installations = [prefix for prefix in dict.fromkeys(prefixes) if any(prefix.glob("lib*/python3*/os.py"))]
    if not installations:
        raise ForgeError(
            Code.VALIDATION,
            f"{program} has no Python standard library beside it.",
            hint="If it is a shim, name the interpreter itself: `python -c 'import sys; print(sys.executable)'`.",
        )
    for prefix in installations:
        # Conda keeps shared libraries in lib and certificates in ssl; a macOS framework has the last two.
        paths += _inside(prefix, "lib", "lib64", "ssl/*.cnf", "ssl/cacert.pem", "Python", "Resources")
    return tuple(dict.fromkeys(path for path in paths if path.exists()))


def _inside(folder: Path, *patterns: str) -> list[Path]:
    """A link that leads out of the folder is left out, or an environment could ask for any path."""
    real = folder.resolve()
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if real in path.resolve().parents]
