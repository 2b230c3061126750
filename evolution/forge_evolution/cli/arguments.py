"""Arguments and options that several verbs share."""

from typing import Annotated

import typer

lazy from forge.cluster import settings


def joinable(address: str | None) -> str | None:
    """Checked first, so that a slip leaves no failed evaluation in the ledger."""
    if address is not None:
        settings.require_pulsing()
        settings.passphrase()
        settings.address(address)
    return address


Target = Annotated[str, typer.Argument(metavar="TARGET", help="A target of .pulsing/forge.toml.")]
CandidateId = Annotated[
    str | None, typer.Argument(metavar="CANDIDATE", help="An id or its start. Left out, the latest fitting one.")
]

Key = Annotated[
    str | None, typer.Option(metavar="FILE", help="The SSH key to sign with, where the policy names its approvers.")
]
RemoteName = Annotated[
    str | None, typer.Argument(metavar="REMOTE", help="A git remote or URL. By default the last one used, or origin.")
]

Full = Annotated[bool, typer.Option("--full", help="Run every case, even once the verdict is all but certain.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Use no reply of an earlier, finished evaluation.")]
MaxCalls = Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop with no verdict rather than call more.")]
MaxCost = Annotated[
    float | None, typer.Option(min=0, metavar="USD", help="Stop with no verdict rather than spend more.")
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDR", help="Run the cases on the cluster of this node.")]
AllowBrokenBaseline = Annotated[
    bool, typer.Option("--allow-broken-baseline", help="Give a verdict even though the baseline cannot run.")
]
