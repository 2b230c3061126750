import pytest

from forge.protocol.errors import ForgeError
from forge.protocol.provider import ProviderConfig
from forge.workspace.settings import parse_toml


def refusal(toml):
    with pytest.raises(ForgeError) as caught:
        parse_toml(ProviderConfig, toml.encode(), "forge.toml")
    return caught.value.message


@pytest.mark.parametrize(
    ("line", "secret"),
    [
        ('api_key_env = "{}"', "sk-proj-made-up"),
        ('api_key_env = "{}"', "gsk_madeUp123"),
        ('api_key_env = "{}"', "ABCDEF0123456789ABCDEF0123456789"),
        ('api_key = "{}"', "sk-made-up"),
        ('params = {{ api_key = "{}" }}', "sk-made-up"),
        ('base_url = "https://me:{}@127.0.0.1/v1"', "made-up"),
        ('base_url = "https://127.0.0.1/v1?key={}"', "made-up"),
        ('base_url = "http://me:{}/v1"', "made-up"),
    ],
)
def test_a_pasted_secret_is_refused_and_not_repeated(line, secret):
    assert secret not in refusal('model = "m"\n' + line.format(secret))


@pytest.mark.parametrize(
    ("toml", "named"),
    [
        ('api = "openai"', "'model' is missing"),
        ('api = "replay"', "'recording' is missing"),
        ('api = "replay"\nrecording = "../r.jsonl"', "inside the workspace"),
        ('api = "replay"\nrecording = "r.jsonl"\nbase_url = "http://127.0.0.1"', "'base_url' has no meaning"),
        ('model = "m"\nrecord = "live"', "'record' has no meaning"),
        ('model = "m"\nbase_url = "localhost:8000"', "http or https URL"),
        ('model = "m"\nbase_url = "http://127.0.0.1/v1/chat/completions"', "remove '/chat/completions'"),
        ('model = "m"\nconcurrency = 0', "concurrency"),
        ('api = "python"', "'function' is missing"),
        ('api = "python"\nfunction = "model.py"', "path/file.py:function"),
        ('api = "python"\nfunction = "../m.py:f"', "inside the workspace"),
        ('api = "python"\nfunction = "m.py:f"\napi_key_env = "K"', "'api_key_env' has no meaning"),
        ('model = "m"\nenv = ["K"]', "'env' has no meaning"),
        ('model = "m"\nparams = { stream = true }', "remove 'stream'"),
        ('model = "m"\nparams = { temperature = nan }', "JSON values"),
        ('model = "m"\nprices = { input = 1 }', "'prices.output' is missing"),
    ],
)
def test_a_mistake_is_named(toml, named):
    assert named in refusal(toml)


def test_a_vendors_usual_key_goes_only_to_that_vendor():
    assert ProviderConfig(model="m").key_variable == "OPENAI_API_KEY"
    assert ProviderConfig(api="anthropic", model="m").key_variable == "ANTHROPIC_API_KEY"
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1", "https://api.anthropic.com/v1"):
        assert ProviderConfig(model="m", base_url=url).key_variable is None


def test_identity_changes_only_with_what_can_change_a_reply():
    def identity(**settings):
        return ProviderConfig(**{"model": "m", **settings}).identity()

    upkeep = {"concurrency": 2, "timeout": 1, "retries": 0, "api_key_env": "K", "prices": {"input": 1, "output": 1}}
    assert identity(**upkeep) == identity() == identity(base_url="https://api.openai.com/v1/")
    for change in ({"model": "n"}, {"params": {"seed": 1}}, {"base_url": "http://127.0.0.1"}, {"api": "anthropic"}):
        assert identity(**change) != identity()


def test_only_a_replay_or_temperature_zero_is_deterministic():
    assert ProviderConfig(model="m", params={"temperature": 0.0}).deterministic
    assert ProviderConfig(api="replay", recording="r.jsonl").deterministic
    assert not ProviderConfig(model="m").deterministic
    assert not ProviderConfig(api="replay", recording="r.jsonl", record="live").deterministic
