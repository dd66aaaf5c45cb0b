"""Makes other people's text safe to show, so that it can move no cursor and imitate no line of ax's."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_SEPARATORS = [0x2028, 0x2029]
_DIRECTION_MARKS = [0x061C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]

_ONE_LINE = {code: ascii(chr(code))[1:-1] for code in _CONTROLS + _SEPARATORS + _DIRECTION_MARKS}
_LINES = {code: text for code, text in _ONE_LINE.items() if chr(code) not in "\n\t"}


def one_line(text: str) -> str:
    return text if text.isprintable() else text.translate(_ONE_LINE)


def lines(text: str) -> str:
    """Escape as `one_line` does, but keep line breaks and tabs."""
    return text.replace("\r\n", "\n").translate(_LINES)
