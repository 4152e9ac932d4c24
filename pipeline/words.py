"""Numbers and users' text, as any message shows them."""

import math
import re
from collections.abc import Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Spell out control characters, which could move the cursor or recolor what follows."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def number(value: Any, digits: int = 4) -> str:
    if value is None:
        return "-"
    if isinstance(value, list):
        shown = ", ".join(number(item, digits) for item in value[:4])
        return f"[{shown}{', ...' if len(value) > 4 else ''}]"
    if not isinstance(value, int | float) or not math.isfinite(value):
        return str(value)
    return f"{value:,.0f}" if 10**digits <= abs(value) + 0.5 < 1e15 else f"{value:.{digits}g}"


def span(interval: Sequence[float] | None, digits: int = 4) -> str:
    """Both ends, with more digits if it takes more to tell them apart."""
    if interval is None or None in interval:
        return "-"
    digits = next((d for d in range(digits, 10) if number(interval[0], d) != number(interval[1], d)), digits)
    return f"{number(interval[0], digits)} to {number(interval[1], digits)}"


def open_span(interval: Sequence[float | None], digits: int = 4) -> str:
    """As `span`, for an interval that may lack an end."""
    low, high = (end if end is not None and math.isfinite(end) else None for end in interval)
    if low is None:
        return "unbounded" if high is None else f"{number(high, digits)} or less"
    return f"{number(low, digits)} or more" if high is None else span((low, high), digits)


def interval_digits(value: float | None, interval: Sequence[float] | None, digits: int = 4) -> int:
    """Enough digits to tell a value and the ends of its interval apart, unless only rounding errors do."""
    if value is None or interval is None or None in interval:
        return digits
    most = len({number(each, 9) for each in (value, *interval)})
    return next((d for d in range(digits, 10) if len({number(each, d) for each in (value, *interval)}) == most), digits)


def with_interval(value: float | None, interval: Sequence[float] | None, digits: int = 4) -> tuple[str, str]:
    """A value and its interval, rounded alike, so that the one never seems to lie outside the other."""
    digits = interval_digits(value, interval, digits)
    return number(value, digits), span(interval, digits)


def signed_with_interval(value: float | None, interval: Sequence[float] | None) -> tuple[str, str]:
    shown, ends = with_interval(value, interval)
    return ("+" if value and value > 0 else "") + shown, ends


def bracketed(value: str, ends: str) -> str:
    """What `with_interval` gives, as one phrase."""
    return value if ends == "-" else f"{value} ({ends})"


def percent(share: float | None) -> str:
    """Never rounds to all or none."""
    if share is None:
        return "-"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def as_sentence(text: str) -> str:
    return re.sub(r"(?<![.?!])$", ".", text[:1].upper() + text[1:])


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def rounded_count(count: int) -> int:
    """To two digits, for a number that is itself a rough estimate."""
    return int(float(f"{count:.2g}"))


def level(confidence: float) -> str:
    return f"{confidence * 100:g}%"
