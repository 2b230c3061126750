"""Putting a target's active version where applications read it."""

from contextlib import suppress

from forge.protocol.errors import ForgeError
from forge.protocol.files import Files, content_hash, listing
from forge.protocol.pointer import Pointer, published_folder, published_pointer
from forge.protocol.records import Record
from forge.workspace.layout import Workspace
from forge.workspace.places import Place
from forge_evolution.ledger import Ledger
from forge_evolution.records import TargetState


class Delivery(Record):
    publish: str | None = None
    observations: str | None = None

    @classmethod
    def of(cls, workspace: Workspace, name: str) -> "Delivery":
        target = workspace.config().target(name)
        urls = {"publish": target.publish, "observations": target.observations}
        return cls(**{key: Place(url, workspace.root).url for key, url in urls.items() if url})

    @classmethod
    def for_rollback(cls, workspace: Workspace, state: TargetState) -> "Delivery":
        """Readers of the last promotion must hear of its withdrawal, even from a checkout whose settings are broken."""
        with suppress(ForgeError):
            if (delivery := cls.of(workspace, state.name)).publish:
                return delivery
        return cls(publish=state.publish and Place(state.publish, workspace.root).url)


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
