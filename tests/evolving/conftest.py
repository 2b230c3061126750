import pytest

from tests.evolving.world import answer


@pytest.fixture(autouse=True)
def _model_that_learns(model):
    model.answer = answer
