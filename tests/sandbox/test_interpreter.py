import pytest

from forge.protocol.errors import ForgeError
from forge.sandbox import python_paths


def make(root, *files):
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def exposed(root, program):
    paths = [path.resolve() for path in python_paths(root / program)]
    files = (file for file in root.rglob("*") if file.is_file() and not file.is_symlink())
    return {str(file.relative_to(root)) for file in files if any(map(file.is_relative_to, paths))}


def test_a_prefix_that_is_a_home_folder_gives_only_its_libraries(tmp_path):
    needed = {"bin/python3.12", "lib/python3.12/os.py", "lib/libssl.so.3", "ssl/cacert.pem"}
    make(tmp_path, *needed, ".ssh/key", "bin/deploy", "ssl/private/key", "envs/other/bin/python")
    assert exposed(tmp_path, "bin/python3.12") == needed


@pytest.mark.parametrize("copied", [False, True])
def test_an_environment_made_in_a_project_folder_does_not_expose_the_project(tmp_path, copied):
    needed = {"base/lib/python3.12/os.py", "app/pyvenv.cfg", "app/lib/python3.12/site-packages/app.pth"}
    program = "app/bin/python" if copied else "base/bin/python3.12"
    make(tmp_path, *needed, program, "app/.env", "app/lib/answers.py", "app/src/app.py")
    (tmp_path / "app/lib/python3.12/site-packages/app.pth").write_text(str(tmp_path / "app/src"))
    (tmp_path / "app/pyvenv.cfg").write_text(f"home = {tmp_path}/base/bin\n")
    if not copied:
        (tmp_path / "app/bin").mkdir()
        (tmp_path / "app/bin/python").symlink_to(tmp_path / program)
    assert exposed(tmp_path, "app/bin/python") == {*needed, program}


def test_an_environment_cannot_ask_for_other_folders(tmp_path):
    needed = {"env/bin/python", "env/pyvenv.cfg", "env/lib/python3.12/os.py"}
    make(tmp_path, *needed, "home/lib/secret")
    (tmp_path / "env/pyvenv.cfg").write_text(f"home = {tmp_path}/home/bin\n")
    (tmp_path / "env/lib64").symlink_to(tmp_path / "home")
    assert exposed(tmp_path, "env/bin/python") == needed


@pytest.mark.parametrize(("name", "message"), [("shims/python", "no Python standard library"), ("none", "There is no")])
def test_what_is_not_an_interpreter_is_refused(tmp_path, name, message):
    make(tmp_path, "shims/python")
    with pytest.raises(ForgeError, match=message):
        python_paths(tmp_path / name)
