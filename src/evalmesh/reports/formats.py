"""Numbers as text, the same in a terminal and on a page."""

import math

from evalmesh.core.usage import Usage

MISSING = "n/a"


def count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"


def score(value: float | None, places: int = 3) -> str:
    if value is None:
        return MISSING
    size = abs(value)
    if size >= 1e9 or 0 < size < 10 ** (1 - places):
        return f"{value:.2g}"
    if size >= 1000 or (size > 1 and value == int(value)):
        return f"{value:,.0f}"
    return f"{value:.{1 if size >= 10 else places}f}"


def score_beside(value: float | None, threshold: float | None, places: int = 3) -> str:
    """A score, with as many more digits as it takes to read on its own side of a threshold."""
    if value is None or threshold is None:
        return score(value, places)

    def side(number: float) -> tuple[bool, bool]:
        return number < threshold, number > threshold

    texts = [score(value, places), *(f"{value:,.{more}f}" for more in range(places, 12))]
    return next((text for text in texts if side(float(text.replace(",", ""))) == side(value)), repr(value))


def signed(change: float | None) -> str:
    """A change in a score."""
    return "0" if change == 0 else "+" * ((change or 0) > 0) + score(change)


def percent(share: float | None) -> str:
    """One failure in a million must not read as 100%."""
    if share is None:
        return MISSING
    return f"{share:.0%}" if share in (0, 1) else f"{share:.{_percent_places(share)}%}"


def points(change: float | None) -> str:
    """A change in a rate, in percentage points."""
    return f"{100 * change:+.{_percent_places(change)}f}" if change else signed(change)


def p_value(value: float | None) -> str:
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.2g}"


def dollars(amount: float) -> str:
    """A cent is too coarse for one verdict, so a small amount keeps two digits."""
    places = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{places}f}"


def money(usage: Usage) -> str:
    """What was spent. It is empty if no model was used, and an unknown price never reads as nothing."""
    if usage.cost is None:
        return "unknown" if usage.is_unpriced else ""
    return f"at least {dollars(usage.cost)}" if usage.unreported else dollars(usage.cost)


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return "<1 ms" if milliseconds < 1 else f"{milliseconds:.0f} ms"
    if milliseconds < 60_000:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _percent_places(rate: float) -> int:
    """Enough decimals that only none reads as 0%, and only all as 100%."""
    gap = round(min(abs(rate), abs(1 - abs(rate))), 12)
    return 1 if gap >= 0.0005 or not gap else -1 - math.floor(math.log10(gap))
