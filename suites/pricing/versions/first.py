"""Prices, in cents."""


def discounted(cents, percent):
    if not 0 <= percent <= 100:
        raise ValueError("a discount is from 0 to 100 percent")
    return cents * (100 - percent) // 100


def split(cents, parts):
    return [cents // parts] * parts
