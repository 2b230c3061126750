import json
import ssl
import subprocess
import sys

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from forge.protocol.errors import Code, ForgeError
from forge.providers import streams
from forge.providers.dialects import CHAT, MESSAGES, RESPONSES
from tests import mock_wire
from tests.mock_model import Answer, MockModel, Request
from tests.providers.asking import ask, ask_once, error_of

CONVERSATION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "say ünï"}]


async def test_openai_gets_the_conversation_params_and_key(connect, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up\n")
    with MockModel(lambda _: Answer("ünï", model="small-2", input_tokens=7, output_tokens=3, delay=0.02)) as mock:
        async with connect(mock, api_key_env="MY_KEY", params={"seed": 1, "max_tokens": 9}) as models:
            params = {"max_completion_tokens": 5}
            reply = await models.complete("default", CONVERSATION, side="baseline", repeat=0, params=params)
    [(body, headers, path)] = mock.requests
    assert body == {"model": "small", "messages": CONVERSATION, "seed": 1, "max_completion_tokens": 5}
    assert (path, headers["authorization"]) == ("/v1/chat/completions", "Bearer made-up")
    assert (reply.text, reply.model, reply.truncated, reply.cached, reply.cost) == (
        "ünï",
        "small-2",
        False,
        False,
        None,
    )
    assert reply.seconds > 0.01
    assert (models.usage.calls, models.usage.input_tokens, models.usage.output_tokens) == (1, 7, 3)
    assert models.usage.cost is None


@pytest.mark.parametrize("ending", ["", "/v1", "/v1/"])
async def test_anthropic_gets_the_system_prompt_apart(connect, monkeypatch, ending):
    monkeypatch.setenv("MY_KEY", "made-up")
    with MockModel() as mock:
        url = mock.url.removesuffix("/v1") + ending
        async with connect(mock, api="anthropic", base_url=url, api_key_env="MY_KEY") as models:
            reply = await models.complete("default", CONVERSATION, side="baseline", repeat=0)
    [(body, headers, path)] = mock.requests
    assert body == {"model": "small", "system": "Be brief.", "messages": CONVERSATION[1:], "max_tokens": 4096}
    assert (path, headers["x-api-key"], headers["anthropic-version"]) == ("/v1/messages", "made-up", "2023-06-01")
    assert reply.text == "ünï"


async def test_anthropic_system_blocks_keep_their_cache_control(connect):
    block = {"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral"}}
    with MockModel() as mock:
        async with connect(mock, api="anthropic") as models:
            messages = [{"role": "system", "content": [block]}, *CONVERSATION]
            await models.complete("default", messages, side="baseline", repeat=0)
    assert mock.requests[0].body["system"] == [block, {"type": "text", "text": "Be brief."}]


async def test_a_schema_keeps_the_order_of_its_properties(connect):
    with MockModel() as mock:
        await ask_once(connect(mock), params={"response_format": {"reason": 1, "pass": 2}})
    assert list(mock.requests[0].body["response_format"]) == ["reason", "pass"]


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_another_server_never_gets_a_vendors_key(connect, monkeypatch, api):
    monkeypatch.setenv(f"{api.upper()}_API_KEY", "made-up")
    with MockModel() as mock:
        await ask_once(connect(mock, api=api))
    assert "made-up" not in str(mock.requests)


@pytest.mark.parametrize("value", ["", "made\nup", "made-üp"])
def test_a_missing_or_mangled_key_stops_the_run_before_it_starts(connect, monkeypatch, value):
    monkeypatch.setenv("MY_KEY", value)
    with MockModel() as mock, pytest.raises(ForgeError) as caught:
        connect(mock, api_key_env="MY_KEY")
    assert caught.value.code == Code.PROVIDER_ERROR
    assert "MY_KEY" in caught.value.message
    assert "made" not in caught.value.message


async def test_a_redirect_is_not_followed(connect):
    with MockModel() as other, MockModel(lambda _: Answer(status=307, headers={"location": other.url})) as mock:
        error = await error_of(connect(mock))
    assert "307" in error.message
    assert not other.requests


async def test_tls_trusts_only_known_roots(connect, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "roots.pem")
    with MockModel(tls=context) as mock:
        error = await error_of(connect(mock))
        assert "SSL_CERT_FILE" in error.hint
        assert not mock.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "roots.pem"))
        assert (await ask_once(connect(mock))).text == "yes"


async def test_a_local_server_needs_no_root_certificates(connect, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    with MockModel() as mock:
        assert (await ask_once(connect(mock))).text == "yes"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
async def test_proxy_variables_apply_except_to_this_machine(connect, monkeypatch):
    with MockModel(lambda _: "proxied") as proxy, MockModel(host="127.0.0.2") as remote, MockModel() as local:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        assert (await ask_once(connect(remote))).text == "proxied"
        assert (await ask_once(connect(local))).text == "yes"
        monkeypatch.setenv("NO_PROXY", "127.0.0.2")
        assert (await ask_once(connect(remote), "say direct")).text == "direct"


async def test_an_unknown_provider_is_named_with_the_nearest(connect):
    with MockModel() as mock:
        async with connect(mock) as models:
            await ask(models)
            with pytest.raises(ForgeError) as caught:
                await models.complete("defualt", CONVERSATION, side="baseline", repeat=0)
    assert "'default'" in caught.value.hint


def test_importing_providers_loads_no_client_price_list_or_gateway():
    code = "import sys, forge.providers; print({'pyreqwest', 'genai_prices', 'h11'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize(("dialect", "path"), [(each, each.path) for each in (CHAT, MESSAGES, RESPONSES)])
@given(st.data())
def test_a_mangled_reply_is_refused_or_usable(dialect, path, data):
    body = mock_wire.body(Request({"model": "m"}, {}, path), Answer("yes", tool=("look", {"a": 1})))
    parent, key = data.draw(st.sampled_from(list(places(body))))
    parent[key] = data.draw(st.sampled_from([None, -1, 1.5, True, "", "x", [], [1], [{}], {}, {"a": 1}]))
    try:
        completion = dialect.read(json.dumps(body).encode())
    except ValueError:
        return
    reply = completion.reply(cost=None, seconds=0, cached=False)
    assert (type(reply.text), type(reply.input_tokens), type(reply.output_tokens)) == (str, int, int)
    assert streams.events(dialect, completion.body, None).endswith(b"\n\n")
