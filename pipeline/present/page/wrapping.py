"""Where a line of the page may break: between the parts of a name, and never within a word or a number."""

import re

LONGEST_WORD = 18  # A longer run of letters may break anywhere, or it could not fit a phone's table.

# All text is escaped by now, so an angle bracket belongs to a tag.
_MARKUP = re.compile(r"(<(script|svg|option|pre)\b.*?</\2>|<[^>]*>)", re.DOTALL)
_BETWEEN_PARTS = re.compile(r"(?<=\w[/_=])(?=\S)|(?<=\w)(?=\[)|(?<=,)(?=[^\s\d])|(?<=[a-z][.:])(?=[a-zA-Z_]{2})")
_HYPHENED = r"(?<![\w#.,])\d[\d.,]*(?:e?[-+]\d+)+(?:T\d\d)?|(?<!\S)--[a-z][a-z-]*"  # Dates, exponents and options.
_SPECIAL = re.compile(rf"({_HYPHENED})|(?:&#?\w+;|[^\s&-]){{{LONGEST_WORD + 1},}}")


def with_breaks(html: str) -> str:
    pieces = _MARKUP.split(html)  # Text, markup and the name of its element, in turn.
    texts = ("<wbr>".join(_SPECIAL.sub(_marked, part) for part in _BETWEEN_PARTS.split(text)) for text in pieces[::3])
    return "".join(text + markup for text, markup in zip(texts, [*pieces[1::3], ""], strict=True))


def _marked(match: re.Match[str]) -> str:
    return f'<span class="{"unbroken" if match[1] else "long"}">{match[0]}</span>'


def widest_word(text: str) -> int:
    """In characters, the least width that it can wrap to."""
    words = (word for part in _BETWEEN_PARTS.split(text) for word in re.split(r"\s|(?<=[a-zA-Z]-)(?=[a-zA-Z])", part))
    return min(max(map(len, words)), LONGEST_WORD)
