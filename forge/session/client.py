"""The one interface to Sessions. An implementation only carries commands and events."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Self

from forge.protocol import session_commands as commands
from forge.protocol.canonical import digest
from forge.protocol.errors import Code, ForgeError, concerning, suggest
from forge.protocol.events import Event, new_id
from forge.protocol.session_commands import Command, Payload, Receipt
from forge.protocol.session_events import TURN_ENDINGS
from forge.protocol.session_state import Snapshot
from forge.protocol.tools import Decision
from forge.session.folder import artifact_value
from forge.workspace.settings import validate


class ForgeClient(ABC):
    """Each command takes a `command_id`, which makes it safe to send again, and may take `expected_seq`."""

    @abstractmethod
    async def execute(self, command: Command) -> Receipt:
        """Returns once the command's events are on the disk."""

    @abstractmethod
    async def get_snapshot(self, session_id: str) -> Snapshot: ...

    @abstractmethod
    def subscribe(self, session_id: str, after_seq: int = 0, *, follow: bool = True) -> AsyncGenerator[Event]:
        """Each event past `after_seq`, once and in order, until the Session closes or, without `follow`, the last."""

    @abstractmethod
    async def list_sessions(self) -> list[Snapshot]:
        """Newest first."""

    @abstractmethod
    async def read_artifact(self, session_id: str, hash: str) -> bytes: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def create_session(
        self, *, session_id: str | None = None, command_id: str | None = None, **setup: Any
    ) -> Receipt:
        """`setup` may have provider, instructions, prompts, skills and policy."""
        # The id comes from the command's, so that a retry finds the same Session.
        command_id = command_id or new_id()
        session_id = session_id or digest(command_id.encode(errors="replace"))[:20]
        return await self._send(commands.CreateSession, setup, session_id, command_id, None)

    async def start_turn(
        self,
        session_id: str,
        input: str,
        command_id: str | None = None,
        *,
        fresh_context: bool = False,
        expected_seq: int | None = None,
    ) -> Receipt:
        fields = {"input": input, "fresh_context": fresh_context}
        return await self._send(commands.StartTurn, fields, session_id, command_id, expected_seq)

    async def cancel_turn(
        self,
        session_id: str,
        turn_id: str,
        command_id: str | None = None,
        *,
        reason: str | None = None,
        expected_seq: int | None = None,
    ) -> Receipt:
        fields = {"turn_id": turn_id} | ({"reason": reason} if reason else {})
        return await self._send(commands.CancelTurn, fields, session_id, command_id, expected_seq)

    async def provide_input(
        self,
        session_id: str,
        request_id: str,
        answers: Mapping[str, str | Sequence[str]],
        command_id: str | None = None,
        *,
        expected_seq: int | None = None,
    ) -> Receipt:
        listed = {name: [given] if isinstance(given, str) else given for name, given in answers.items()}
        fields = {"request_id": request_id, "answers": listed}
        return await self._send(commands.ProvideInput, fields, session_id, command_id, expected_seq)

    async def resolve_approval(
        self,
        session_id: str,
        request_id: str,
        decision: Decision | str,
        command_id: str | None = None,
        *,
        expected_seq: int | None = None,
    ) -> Receipt:
        fields = {"request_id": request_id, "decision": decision}
        return await self._send(commands.ResolveApproval, fields, session_id, command_id, expected_seq)

    async def update_session_policy(
        self,
        session_id: str,
        policy: Mapping[str, Any],
        command_id: str | None = None,
        *,
        expected_seq: int | None = None,
    ) -> Receipt:
        fields = {"policy": dict(policy)}
        return await self._send(commands.UpdateSessionPolicy, fields, session_id, command_id, expected_seq)

    async def close_session(
        self,
        session_id: str,
        command_id: str | None = None,
        *,
        reason: str | None = None,
        cancel: bool = False,
        expected_seq: int | None = None,
    ) -> Receipt:
        fields = {"reason": reason, "cancel": cancel}
        return await self._send(commands.CloseSession, fields, session_id, command_id, expected_seq)

    async def undo(
        self,
        session_id: str,
        command_id: str | None = None,
        *,
        turn_id: str | None = None,
        call_id: str | None = None,
        expected_seq: int | None = None,
    ) -> Receipt:
        fields = {"turn_id": turn_id, "call_id": call_id}
        return await self._send(commands.UndoChanges, fields, session_id, command_id, expected_seq)

    async def turn_events(self, session_id: str, started_seq: int) -> AsyncGenerator[Event]:
        """From a Turn's `turn.started` to its end."""
        async with aclosing(self.subscribe(session_id, started_seq - 1)) as events:
            async for event in events:
                yield event
                if event.kind in TURN_ENDINGS:
                    return

    async def stop_turn(
        self, session_id: str, command_id: str | None = None, *, reason: str | None = None
    ) -> Event | None:
        """Cancels the Turn under way, and returns its last event once it has stopped. None if there is no such Turn."""
        now = await self.get_snapshot(session_id)
        if now.open_turn is None:
            return None
        await self.cancel_turn(session_id, now.open_turn.turn_id, command_id, reason=reason)
        return [event async for event in self.turn_events(session_id, now.seq + 1)][-1]

    async def field(self, event: Event, name: str) -> Any:
        """A field of the payload, whole even if it was moved to an artifact."""
        if artifact := event.payload.get("artifacts", {}).get(name):
            return artifact_value(artifact, await self.read_artifact(event.session_id or "", artifact["hash"]))
        return event.payload.get(name)

    async def _send(
        self,
        kind: type[Payload],
        fields: dict[str, Any],
        session_id: str,
        command_id: str | None,
        expected_seq: int | None,
    ) -> Receipt:
        with concerning(session_id):
            return await self.execute(command(kind, fields, session_id, command_id, expected_seq=expected_seq))


def command(
    kind: type[Payload], fields: dict[str, Any], session_id: str, command_id: str | None = None, **envelope: Any
) -> Command:
    name = kind.__name__
    # On the wire an unknown field is a newer client's. Here it is a slip.
    if unknown := fields.keys() - kind.model_fields.keys():
        wrong = min(unknown)
        raise ForgeError(Code.VALIDATION, f"{name} takes no '{wrong}'.", hint=suggest(wrong, kind.model_fields))
    payload = validate(kind, fields, name).model_dump(mode="json", exclude_unset=True)
    envelope |= {"kind": name, "command_id": command_id or new_id(), "session_id": session_id, "payload": payload}
    return validate(Command, envelope, name)
