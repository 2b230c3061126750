from hypothesis import given
from hypothesis import strategies as st

from forge_evolution.lifecycle import TRANSITIONS, Stage, advance
from tests.refusals import refused


def walk(choices):
    """A life made only of steps that the table allows."""
    stage, steps = None, []
    for choice in choices:
        if not (kinds := [kind for kind, moves in TRANSITIONS.items() if stage in moves]):
            break
        steps.append(kinds[choice % len(kinds)])
        stage = advance(stage, steps[-1])
    return stage, steps


lives = st.lists(st.integers(0, 11), max_size=40).map(walk)


@given(lives)
def test_a_promotion_follows_a_pass_that_is_the_latest_verdict(life):
    _, steps = life
    if "candidate.promoted" in steps:
        before = [step for step in steps[: steps.index("candidate.promoted")] if step != "promotion.approved"]
        assert before[-2:] == ["candidate.qualified", "promotion.requested"]
    assert steps.count("candidate.promoted") <= 1


@given(lives, st.sampled_from(sorted(TRANSITIONS)))
def test_a_step_outside_the_table_is_a_conflict(life, kind):
    stage, _ = life
    if stage not in TRANSITIONS[kind]:
        with refused("conflict"):
            advance(stage, kind)


def test_every_stage_can_be_reached():
    reached = {None}
    for _ in Stage:
        reached |= {moves[stage] for moves in TRANSITIONS.values() for stage in reached & moves.keys()}
    assert reached == {None, *Stage}


def test_denial_and_rollback_lead_only_to_the_archive():
    for stage in (Stage.DENIED, Stage.ROLLED_BACK):
        assert [kind for kind, moves in TRANSITIONS.items() if stage in moves] == ["candidate.archived"]
