"""What only a Session on another node can meet with. The rest is in the clients' contract suite."""

import asyncio

from forge.cluster import ActorForgeClient
from tests.cluster.nodes import worker
from tests.mock_model import Answer
from tests.refusals import refused
from tests.sessions.agents import furnished, in_loop, turn, until


@in_loop
async def test_a_client_rides_out_the_death_of_its_node_and_nothing_is_repeated(tmp_path, model):
    place, offer = furnished(tmp_path / "shop", model.url), ("--workspace", ".", "--slots", 0)
    model.answer = lambda body: Answer("Thinking", ending="hang")
    with worker(place.root, *offer) as first:
        async with ActorForgeClient(first.address, patience=100) as client:
            session = (await client.create_session()).session_id
            begun = await turn(client, session, "go", "turn.output_delta", command_id="once")
            watching = asyncio.create_task(until(client, session, "turn.failed"))
            first.kill()
            with worker(place.root, *offer, listen=first.address) as second:
                assert second.address == first.address
                seen = await watching
                assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
                assert (await client.start_turn(session, "go", "once")).seq == begun[0].seq
                assert len(model.requests) == 1
                model.answer = lambda body: "Done."
                assert (await turn(client, session))[-1].kind == "turn.completed"
    with refused("cancelled", "closed"):
        await client.list_sessions()
