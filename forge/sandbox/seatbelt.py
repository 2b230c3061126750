"""The `seatbelt` backend: macOS's `sandbox-exec`. It has not been run on macOS."""

import os
import sys

from forge.sandbox.backend import Sandbox
from forge.sandbox.profile import Access, View
from forge.sandbox.supervisor.plan import Plan

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax") (sysctl-name "kern.hostname") (sysctl-name "kern.maxfilesperproc")
  (sysctl-name "kern.usrstack64") (sysctl-name "kern.version"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow ipc-posix-sem)
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))"""
_READ = "(allow file-read* file-map-executable {0})"
_RULES = {
    Access.SYSTEM: _READ + " (deny file-write* {0})",
    Access.READ: _READ + " (deny file-write* {0})",
    Access.WRITE: _READ + " (allow file-write* {0})",
    Access.HIDDEN: "(deny file-read* file-map-executable file-write* {0})",
}


class Seatbelt(Sandbox):
    name = "seatbelt"
    # Not the whole of /System, under which the data volume is mounted.
    system = (
        "/usr",
        "/bin",
        "/sbin",
        "/System/Library",
        "/System/Volumes/Preboot/Cryptexes",
        "/Library/Apple",
        "/Library/Developer/CommandLineTools",
        "/Library/Frameworks",
        "/opt/homebrew/Cellar",
        "/opt/homebrew/lib",
        "/private/etc/hosts",
        "/private/etc/ssl/cert.pem",
        "/private/etc/ssl/openssl.cnf",
        "/private/var/db/timezone",
        "/private/var/select",
    )
    remedy = "Seatbelt needs macOS, and cannot start inside another Seatbelt sandbox."

    def missing(self) -> str | None:
        return None if sys.platform == "darwin" and os.path.exists(_PROGRAM) else "it needs macOS's sandbox-exec"

    def confine(self, plan: Plan, view: View) -> None:
        paths: list[str] = []

        def parameter(path: str) -> str:
            """Paths travel beside the profile, so no file name can be read as a rule."""
            paths.append(path)
            return f'(param "P{len(paths) - 1}")'

        # The last rule that matches decides, and the view lists parents first.
        rules = [_RULES[access].format(f"(subpath {parameter(path)})") for path, access in view.rules.items()]
        # Rules follow names, so a folder that leads to a protected path must keep its name.
        rules += [f"(deny file-write-unlink (literal {parameter(path)}))" for path in view.pinned()]
        rules += [f'(allow network-outbound (remote tcp "localhost:{port:d}"))' for port in plan.ports]
        if plan.network:
            rules.append(_NETWORK)
        if plan.terminal:
            rules.append('(allow file-read* file-write-data file-ioctl (literal "/dev/tty"))')
            # Its streams are the terminal under its own name. It cannot open another.
            rules.append('(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))')
        definitions = [f"-DP{number}={path}" for number, path in enumerate(paths)]
        plan.argv = [_PROGRAM, "-p", "\n".join([_BASE, *rules]), *definitions, "--", *plan.argv]
