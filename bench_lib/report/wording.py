"""Numbers and counts as people read them."""

import json
import math
from datetime import UTC, datetime

UNMEASURED = "–"


def figure(value: float | None) -> str:
    """Three significant digits, and all of a whole number."""
    if value is None or not math.isfinite(value):
        return UNMEASURED
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


def percent(share: float) -> str:
    return f"{100 * share:.{0 if abs(share) >= 0.0995 else 1}f}%"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def plain(value: object) -> str:
    """A JSON value, with text left unquoted."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
