"""What a provider's tokens cost."""

from functools import cached_property

lazy from genai_prices import Usage, calc_price
lazy from genai_prices.types import PriceCalculation

from forge.protocol.provider import ProviderConfig
from forge.providers.dialects import Json, Request, Tokens

# A token is at least a byte, but servers add a chat template and instructions for tools.
_ADDED_TOKENS = 1000


class Tariff:
    def __init__(self, config: ProviderConfig) -> None:
        self._config = config

    @property
    def known(self) -> bool:
        return self._config.prices is not None or self._listing is not None

    @property
    def context_window(self) -> int | None:
        return self._config.context_window or (self._listing.model.context_window if self._listing else None)

    def cost(self, tokens: Tokens, body: Json) -> float | None:
        """`body` is the reply, or the request before there is one. Either may name a dearer or cheaper tier."""
        if prices := self._config.prices:
            return (tokens.input * prices.input + tokens.output * prices.output) / 1e6
        if self._listing is None:
            return None

        read = min(tokens.cache_read, tokens.input)
        written = min(tokens.cache_write, tokens.input - read)
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=read,
            cache_write_tokens=written,
            cache_write_1h_tokens=min(tokens.cache_write_hour, written),
        )
        # OpenAI reports the tier beside the usage, and Anthropic inside it.
        named = {**body, **body["usage"]} if isinstance(body.get("usage"), dict) else body
        tier = {key: named[key] for key in ("service_tier", "speed") if isinstance(named.get(key), str)}
        return float(self._listing.model.calc_price(usage, self._listing.provider, price_context=tier).total_price)

    def worst_case(self, request: Request, request_bytes: int) -> float | None:
        """None if nothing bounds the reply's length."""
        output_limit = request.output_limit
        if output_limit is None:
            if prices := self._config.prices:
                output_limit = None if prices.output else 0
            elif self._listing:
                output_limit = self._listing.model.context_window
        if output_limit is None:
            return None
        size = request_bytes + _ADDED_TOKENS
        # Writing to the prompt cache is the dearest way to send a token at some vendors, and the cheapest at others.
        ways = (Tokens(size, output_limit), Tokens(size, output_limit, cache_write=size, cache_write_hour=size))
        return max(self.cost(tokens, request.body) or 0.0 for tokens in ways)

    @cached_property
    def _listing(self) -> PriceCalculation | None:
        # The list takes 0.2 s to import and has only https vendors. It is the bundled one: nothing starts its updater.
        if not (self._config.url or "").startswith("https://"):
            return None

        try:
            return calc_price(Usage(), self._config.model, provider_api_url=self._config.url)
        except LookupError:
            return None
