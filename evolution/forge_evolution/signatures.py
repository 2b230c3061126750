"""SSH signatures, made and checked as git does: with `ssh-keygen -Y`."""

import os
import subprocess
import tempfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from forge.protocol.errors import Code, ForgeError
from forge.workspace import git
from forge.workspace.programs import trusted_environment

# A signature made for another purpose, such as a commit, does not verify in this namespace.
NAMESPACE = "forge-approval"


def signing_key(root: Path, named: str | None) -> str:
    configured = (
        git.answer(root, "config", "user.signingkey") if git.answer(root, "config", "gpg.format") == "ssh" else ""
    )
    if key := named or os.environ.get("FORGE_SIGNING_KEY") or configured:
        return key
    raise ForgeError(
        Code.PERMISSION_DENIED,
        "The policy takes only signed approvals, and no SSH key is named.",
        hint="Add --key ~/.ssh/id_ed25519, set FORGE_SIGNING_KEY, or set git's gpg.format=ssh and user.signingkey.",
    )


def sign(message: bytes, key: str) -> str:
    """`key` is a file, or a public key whose private half is in the SSH agent."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(key).expanduser()
        if key.startswith(("key::", "ssh-")) and not os.path.exists(key):
            file = Path(folder, "key.pub")
            file.write_text(key.removeprefix("key::") + "\n")
        # From a file, because with a message on stdin ssh-keygen would not ask for a passphrase at the terminal.
        Path(folder, "message").write_bytes(message)
        done = _keygen("sign", "-q", "-f", file, Path(folder, "message"))
        if done.returncode:
            message_text = f"Could not sign with {key}: {os.fsdecode(done.stderr).strip()}"
            raise ForgeError(Code.PERMISSION_DENIED, message_text, hint="Name a key that you hold with --key.")
        return Path(folder, "message.sig").read_text()


def signer(message: bytes, signature: str, keys: Iterable[str]) -> str | None:
    return next((key for key in keys if is_valid(message, signature, key)), None)


@lru_cache(1024)
def is_valid(message: bytes, signature: str, key: str) -> bool:
    if not key.isprintable():
        return False
    with tempfile.TemporaryDirectory() as folder:
        signers, file = Path(folder, "signers"), Path(folder, "signature")
        signers.write_text(f"approver {key}\n")
        file.write_text(signature, errors="replace")
        return _keygen("verify", "-f", signers, "-I", "approver", "-s", file, stdin=message).returncode == 0


def _keygen(action: str, *arguments: str | Path, stdin: bytes | None = None) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["ssh-keygen", "-Y", action, "-n", NAMESPACE, *arguments],
            input=stdin,
            capture_output=True,
            env=trusted_environment(),
        )
    except FileNotFoundError:
        hint = "Install OpenSSH 8.2 or newer."
        raise ForgeError(
            Code.WORKER_LOST, "Signed approvals need ssh-keygen, which is not on PATH.", hint=hint
        ) from None
