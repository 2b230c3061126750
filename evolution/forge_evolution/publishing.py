"""Putting a target's active version where applications read it."""

from contextlib import suppress

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import Files, content_hash, listing
from forge.protocol.pointer import Pointer, published_folder, published_pointer
from forge.workspace.layout import Workspace
from forge.workspace.places import Place
from forge_evolution.ledger import Ledger, Transaction
from forge_evolution.records import Delivery, TargetState


def configured(workspace: Workspace, name: str) -> Delivery:
    target = workspace.config().target(name)
    return Delivery(publish=target.publish, observations=target.observations)


def located(workspace: Workspace, delivery: Delivery) -> Delivery:
    """With relative paths made absolute. The ledger keeps them as written, since each clone lies elsewhere."""
    return Delivery(**{key: Place(url, workspace.root).url for key, url in delivery.model_dump().items() if url})


def in_force(workspace: Workspace, state: TargetState) -> Delivery:
    """Where applications read is a fact of the ledger. A checkout's settings may be old or broken."""
    with suppress(ForgeError):
        if not state.delivery.publish:
            return located(workspace, configured(workspace, state.name))
    return located(workspace, state.delivery)


def inbox(workspace: Workspace, state: TargetState) -> Place:
    """Where the published pointer tells applications to leave their results."""
    url = in_force(workspace, state).observations
    return Place(url) if url else workspace.inbox(state.name)


def record(transaction: Transaction, name: str, delivery: Delivery) -> None:
    if delivery != transaction.target(name).delivery:
        reason = f"to {delivery.publish}" if delivery.publish else "nowhere"
        transaction.emit("target.published", name, delivery=delivery.to_json(), reason=reason)


def prepare(transaction: Transaction, workspace: Workspace, name: str, files: Files) -> Delivery:
    """Comes before a promotion, so that a URL that is wrong or out of reach stops it while nothing has changed."""
    wanted, known = configured(workspace, name), transaction.target(name).delivery
    if wanted.publish and known.publish not in (None, wanted.publish):
        raise ForgeError(
            Code.CONFLICT,
            f"'{name}' is published to {known.publish}, and this checkout's forge.toml says {wanted.publish}.",
            hint=f"Update the checkout, or move it there: forge publish {name}",
        )
    if wanted.publish:
        record(transaction, name, wanted)
    delivery = in_force(workspace, transaction.target(name))
    upload(name, files, delivery)
    return delivery


def upload(target: str, files: Files, delivery: Delivery) -> None:
    """Changes nothing that a reader sees: a version's folder is read only once the pointer names it."""
    if delivery.publish:
        place, folder = Place(delivery.publish), published_folder(target, content_hash(files))
        for path, file in files.items():
            if place.read(f"{folder}/{path}") != file.data:
                place.write(f"{folder}/{path}", file.data)


def announce(ledger: Ledger, target: str, delivery: Delivery) -> Pointer:
    state = ledger.target(target)
    files = ledger.revisions.get(state.active.content_hash)
    pointer = pointer_to(state, files, delivery.observations)
    if delivery.publish:
        upload(target, files, delivery)
        place = Place(delivery.publish)
        place.write(published_pointer(target), pointer.to_bytes())
    return pointer


def is_announced(target: str, delivery: Delivery) -> bool:
    return not delivery.publish or Place(delivery.publish).read(published_pointer(target)) is not None


def pointer_to(state: TargetState, files: Files, observations: str | None) -> Pointer:
    active = state.active
    return Pointer(
        target=state.name,
        content_hash=active.content_hash,
        candidate_id=active.candidate_id,
        released_at=active.released_at,
        prompt=active.prompt,
        observations=observations,
        files=listing(files),
    )
