"""A report's tables as LaTeX that needs no package, whatever its labels hold."""

import re
import unicodedata
from collections.abc import Sequence

_SPECIAL = {
    "\\": r"$\backslash$",
    "~": r"\~{}",
    "^": r"\^{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    '"': "''",
    "`": "{`}",  # After ! or ? it would make another sign.
    "−": "$-$",
    "–": "--",
    "—": "---",
    "×": r"$\times$",
    "±": r"$\pm$",
    "…": r"\dots{}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "æ": r"\ae{}",
    "$": r"$\$$",  # In text, it is taken from a font that a small installation lacks.
} | {sign: f"\\{sign}" for sign in "#%&_"}
_SPECIAL |= {"{": r"$\{$", "}": r"$\}$"}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SPECIAL |= {
    letter: f"$\\{name}$"
    for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
}
# The combining marks that LaTeX's first fonts can put on a letter.
_ACCENTS = {
    "\u0300": "`",
    "\u0301": "'",
    "\u0302": "^",
    "\u0303": "~",
    "\u0304": "=",
    "\u0306": "u",
    "\u0307": ".",
    "\u0308": '"',
    "\u030a": "r",
    "\u030c": "v",
    "\u0327": "c",
}


def latex(tables: Sequence[Sequence[Sequence[str]]], notes: Sequence[str]) -> str:
    """A `tabular` for each table, whose first row is its header. The notes become comments."""
    lines = [f"% {escaped(note)}" for note in notes]
    for header, *rows in tables:
        columns = "l" + "r" * (len(header) - 1)
        lines += [f"\\begin{{tabular}}{{{columns}}}", r"\hline", _row(header), r"\hline"]
        lines += [_row(row) for row in rows]
        lines += [r"\hline", r"\end{tabular}", ""]
    return "\n".join(lines)


def escaped(text: str) -> str:
    """Any text, in ASCII and on one line. A sign that LaTeX lacks is shown by its number."""
    one_line = " ".join(unicodedata.normalize("NFC", text).split())
    return "".join(_sign(sign) for sign in one_line)


def _row(cells: Sequence[str]) -> str:
    label, *figures = [escaped(cell) for cell in cells]
    figures = [re.sub(r"(?<![\w-])-(?=\d)", "$-$", cell) for cell in figures]  # No hyphen.
    # The braces keep a first [ or * from being read as part of the last row's end.
    return " & ".join([f"{{{label}}}", *figures]) + r" \\"


def _sign(sign: str) -> str:
    if sign in _SPECIAL:
        return _SPECIAL[sign]
    if sign.isascii() and sign.isprintable():
        return sign
    letter, *marks = unicodedata.normalize("NFD", sign)
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"[U+{ord(sign):04X}]"
