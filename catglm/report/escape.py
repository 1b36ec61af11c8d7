"""Escaping of user-supplied text for each output format."""

import html
import re
import unicodedata

from catglm.report.latex_unicode import replace_unicode

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)
_LIGATURES = re.compile(r"(?<=-)-|(?<=,),|(?<=')'")
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`<|$&~]"
    r"|\*(?!\**(?: |$))|(?<![^\W_])_"  # could open emphasis
    r"|(?<=\])[(\[]"  # would make a link
    r"|^[-+*#>\[=]"  # would open a block
)
_NUMBER_PATTERN = re.compile(r"(\(?-?\d+(?:,\d{3})*(?:\.\d+)?)(?:e([-+]\d+))?(\)?)(\**)")
_INTERVAL_PATTERN = re.compile(r"\[(-?[\d.e+-]+), (-?[\d.e+-]+)\]")


def to_single_line(value: object) -> str:
    """Replace line breaks and other control characters in `value` by spaces."""
    return _UNPRINTABLE.sub(" ", str(value))


def escape_html(text: str) -> str:
    return html.escape(text, quote=False)


def escape_latex(text: str) -> str:
    text = unicodedata.normalize("NFC", text).translate(_LATEX_ESCAPES)
    text = replace_unicode(_LIGATURES.sub(r"{}\g<0>", text))
    # At the start of a row, these would be read as arguments of the line break or rule before.
    return "{}" + text if text.lstrip().startswith(("[", "*")) else text


def format_latex_number(text: str) -> str:
    """Typeset a number in math mode, with its exponent and stars; escape any other `text`."""
    if text in ("+inf", "-inf"):
        return rf"${text[0]}\infty$"
    if match := _INTERVAL_PATTERN.fullmatch(text):
        return "{}[" + ", ".join(map(format_latex_number, match.groups())) + "]"
    match = _NUMBER_PATTERN.fullmatch(text)
    if match is None or re.fullmatch(r"\(\d\)|[\d,]+", text):  # a column number or a count
        return escape_latex(text)
    digits, exponent, bracket, stars = match.groups()
    power_of_ten = rf"\times10^{{{int(exponent)}}}" if exponent else ""
    superscript = ("{}" if exponent else "") + f"^{{{stars}}}" if stars else ""
    return f"${digits.replace(',', '{,}')}{power_of_ten}{bracket}{superscript}$"


def escape_markdown(text: str) -> str:
    if _NUMBER_PATTERN.fullmatch(text):
        return text
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text.strip())
    return re.sub(r"^(\d+)(?=[.)]( |$))", r"\1\\", text)  # not a numbered list
