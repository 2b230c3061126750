import json

import pytest
from genai_prices import extract_usage

from forge.protocol.errors import Code, ForgeError
from forge.protocol.provider import ProviderConfig
from forge.providers import Budget, Reply
from forge.providers.dialects import CHAT, MESSAGES, RESPONSES, Request, Tokens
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


ANTHROPIC_USAGE = {
    "input_tokens": 100,
    "cache_read_input_tokens": 900,
    "cache_creation_input_tokens": 50,
    "cache_creation": {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 30},
    "output_tokens": 7,
}
DETAILS = {"cached_tokens": 900, "cache_write_tokens": 50}
CHAT_USAGE = {"prompt_tokens": 1050, "prompt_tokens_details": DETAILS, "completion_tokens": 7}
RESPONSES_USAGE = {"input_tokens": 1050, "input_tokens_details": DETAILS, "output_tokens": 7}


@pytest.mark.parametrize(
    ("dialect", "flavor", "model", "body"),
    [
        (MESSAGES, "default", "claude-haiku-4-5", {"content": [], "usage": ANTHROPIC_USAGE}),
        (CHAT, "chat", "gpt-5.6-sol", {"choices": [{"message": {"content": ""}}], "usage": CHAT_USAGE}),
        (RESPONSES, "responses", "gpt-5.6-sol", {"output": [], "usage": RESPONSES_USAGE}),
    ],
)
def test_a_reply_costs_what_the_price_list_makes_of_it(dialect, flavor, model, body):
    body = {**body, "model": model}
    expected = float(extract_usage(body, provider_id=dialect.api, api_flavor=flavor).calc_price().total_price)
    tokens = dialect.read(json.dumps(body).encode()).tokens
    assert Tariff(ProviderConfig(api=dialect.api, model=model)).cost(tokens, body) == expected > 0


def test_a_faster_tier_is_reserved_and_charged_at_its_own_price():
    openai, tokens = Tariff(ProviderConfig(model="gpt-4o-mini")), Tokens(100, 8)
    priority = {"service_tier": "priority"}
    assert openai.cost(tokens, priority) > openai.cost(tokens, {"service_tier": "default"})
    assert openai.worst_case(Request(CHAT, priority), 100) > openai.worst_case(Request(CHAT, {}), 100)
    anthropic = Tariff(ProviderConfig(api="anthropic", model="claude-opus-5"))
    assert anthropic.cost(tokens, {"usage": {"speed": "fast"}}) > anthropic.cost(tokens, {"usage": {"speed": None}})


def test_the_worst_case_covers_plain_input_where_cache_writes_are_cheaper():
    tariff = Tariff(ProviderConfig(model="google/gemini-2.5-pro", base_url="https://openrouter.ai/api/v1"))
    assert tariff.worst_case(Request(CHAT, {"max_tokens": 8}), 50_000) >= tariff.cost(Tokens(50_000, 8), {})


def test_a_listed_model_without_max_tokens_is_bounded_by_its_context_window():
    tariff = Tariff(ProviderConfig(model="gpt-4o-mini"))
    unlimited, limited = (tariff.worst_case(Request(CHAT, body), 100) for body in ({}, {"max_tokens": 4096}))
    assert unlimited > limited > tariff.cost(Tokens(100, 4096), {})


def test_a_vendors_price_is_not_assumed_for_another_server_or_model():
    assert not Tariff(ProviderConfig(model="gpt-4o-mini", base_url="https://127.0.0.1/v1")).known
    assert not Tariff(ProviderConfig(model="unheard-of")).known
