import asyncio
import inspect
import itertools

import pytest

from forge.protocol.provider import ProviderConfig
from forge.providers import Budget, Models, endpoint


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), 120))
    return True


@pytest.fixture(autouse=True)
def short_waits_and_no_proxy(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_BACKOFF", 0.001)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def connect(tmp_path):
    """Opens a new run, on one shared cache, whose provider `default` is the mock."""
    runs = itertools.count()

    def connect(mock=None, *, run=None, reuse=True, budget=None, others=None, recordings=None, **settings):
        if mock:
            settings = {"base_url": mock.url, "model": "small", **settings}
        return Models(
            {"default": ProviderConfig(**settings), **(others or {})},
            root=tmp_path,
            recordings=recordings or {},
            cache_dir=tmp_path / "cache",
            run=run or f"run-{next(runs)}",
            reuse=reuse,
            budget=budget or Budget(),
        )

    return connect
