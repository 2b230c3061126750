import pytest
from genai_prices import Usage, calc_price

from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import Budget, Reply
from forge.providers.dialects import MESSAGES, Tokens
from forge.providers.tariff import Tariff
from tests.mock_model import Answer, MockModel
from tests.providers.asking import ask_many, ask_once, error_of, in_turn

# A reply of n tokens costs n cents, and may cost up to ten.
CENTS = {"prices": {"input": 0, "output": 10_000}, "params": {"max_tokens": 10}}


async def test_a_call_budget_holds_under_concurrency_and_keeps_what_it_bought(connect):
    with MockModel(lambda _: Answer("yes", delay=0.02)) as mock:
        results = await ask_many(connect(mock, budget=Budget(calls=5), concurrency=64), 40)
        assert len(mock.requests) == 5
        assert {(error.code, error.details["budget"]) for error in results[5:]} == {(Code.PROVIDER_ERROR, "calls")}
        assert all(reply.cached for reply in await ask_many(connect(mock, budget=Budget(calls=0)), 5))


async def test_a_money_budget_holds_under_concurrency_and_is_used_to_the_last_safe_call(connect):
    with MockModel(lambda _: Answer("yes", delay=0.005, output_tokens=4)) as mock:
        results = await ask_many(models := connect(mock, budget=Budget(dollars=0.55), concurrency=64, **CENTS), 40)
    assert len(mock.requests) == sum(isinstance(result, Reply) for result in results) == 12
    assert models.usage.cost == pytest.approx(0.48)
    assert mock.most_in_flight <= 5
    assert results[-1].details == {"budget": "dollars"}


async def test_a_refused_attempt_is_free_but_one_that_timed_out_is_not(connect):
    with MockModel(in_turn(Answer(status=429), "yes", Answer(delay=30))) as mock:
        assert (await ask_once(connect(mock, budget=Budget(calls=1)))).text == "yes"
        error = await error_of(connect(mock, budget=Budget(calls=1), timeout=0.05), "say no")
    assert error.details == {"budget": "calls"}


async def test_a_reply_without_usage_is_charged_its_worst_case(connect):
    with MockModel(lambda _: Answer(body={"choices": [{"message": {"content": "yes"}}]})) as mock:
        await ask_many(models := connect(mock, budget=Budget(dollars=0.35), **CENTS), 10)
    assert (len(mock.requests), models.usage.cost) == (3, None)


async def test_a_money_budget_needs_a_price_and_a_bound_on_replies(connect):
    with MockModel() as mock:
        with pytest.raises(ForgeError, match="needs the price of 'small'"):
            connect(mock, budget=Budget(dollars=1))
        error = await error_of(connect(mock, budget=Budget(dollars=1), prices=CENTS["prices"]))
        assert "max_tokens" in error.hint
        assert not mock.requests
        assert (await ask_once(connect(mock, budget=Budget(dollars=0), prices={"input": 0, "output": 0}))).cost == 0


def test_a_vendors_model_is_priced_from_the_list_with_its_prompt_cache():
    usage = (
        b'"input_tokens": 100, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 50, "output_tokens": 7'
    )
    tokens = MESSAGES.read(b'{"content": [], "usage": {%s}}' % usage).tokens
    listed = Usage(input_tokens=1050, cache_read_tokens=900, cache_write_tokens=50, output_tokens=7)
    expected = float(calc_price(listed, "claude-haiku-4-5", provider_id="anthropic").total_price)
    assert Tariff(ProviderConfig(api="anthropic", model="claude-haiku-4-5")).cost(tokens) == expected > 0


def test_a_listed_model_without_max_tokens_is_bounded_by_its_context_window():
    tariff = Tariff(ProviderConfig(model="gpt-4o-mini"))
    assert tariff.worst_case(100, None) > tariff.worst_case(100, 4096) > tariff.cost(Tokens(100, 4096))


def test_a_vendors_price_is_not_assumed_for_another_server_or_model():
    assert not Tariff(ProviderConfig(model="gpt-4o-mini", base_url="https://127.0.0.1/v1")).known
    assert not Tariff(ProviderConfig(model="unheard-of")).known
