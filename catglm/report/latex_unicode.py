"""Non-ASCII characters as LaTeX that pdflatex compiles without further packages."""

import re
import unicodedata

from pylatexenc.latexencode import get_builtin_uni2latex_dict

# pylatexenc's commands for these fail outside math mode, or without a package.
_BROKEN_COMMANDS = "\u025b\u0390\u03d2\u228f\u2290\u266d\u266e\u266f\u27ff"
_COMMANDS = {
    chr(code): command
    for code, command in get_builtin_uni2latex_dict().items()
    if chr(code) not in _BROKEN_COMMANDS
}
_REPLACEMENTS = {
    **dict.fromkeys("✓✔✅☑🗸", r"\ensuremath{\surd}"),
    **dict.fromkeys("×✗✘✕✖❌☒", r"\ensuremath{\times}"),
    **dict.fromkeys("\u2006\u2009\u200a\u202f", r"\,"),
    **{"₹": "INR", "₨": "Rs", "₽": "RUB", "₺": "TRY", "₴": "UAH", "₪": "ILS", "₸": "KZT"},
    **{"₿": "BTC", "₵": "GHS", "₼": "AZN", "₾": "GEL", "₮": "MNT", "₭": "LAK"},
    **{"ʻ": "`", "ʼ": "'", "‐": "-", "‑": r"\mbox{-}", "⁄": "/"},
}
# These commands exist in every document, but fail in the default font encoding.
_T1_COMMANDS = re.compile(r"\\(k|th|TH|dh|DH|dj|DJ|ng|NG|guil\w+|quote(dbl|singl)base)\b")
# The text commands that need no package; all others are tested with \ifdefined.
_KERNEL_COMMANDS = re.compile(
    r"\\([a-zA-Z]|ensuremath|[gln]eq|times|pm|approx|infty|"
    r"alpha|beta|gamma|delta|theta|lambda|mu|pi|rho|sigma|tau|chi|omega|Delta|Sigma)"
)
_NATIVE_CHARACTERS = re.compile(r"[\u00a1-\u00ff–—‘’“”…€œŒłŁ]")
_LATIN_AND_GREEK_BLOCKS = re.compile(
    "[\x00-\u03ff\u1d00-\u2bff\ufb00-\ufb06\uff21-\uff5a\U0001d400-\U0001d7ff]"
)
_COMBINING_MARKS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327"
_ACCENTS = dict(zip(_COMBINING_MARKS, "`'^~=u.\"rHvdc", strict=True))
_SCRIPT_COMMANDS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_CLUSTER_PATTERN = re.compile("[A-Za-z][\u0300-\u036f]+|[^\x00-\x7f]")


def replace_unicode(text: str) -> str:
    """Letters of scripts other than Latin and Greek stay, for XeLaTeX and LuaLaTeX."""
    return _CLUSTER_PATTERN.sub(lambda match: _replace_cluster(match[0]), text)


def _replace_cluster(cluster: str) -> str:
    """`cluster` is one character, or an ASCII letter with combining marks."""
    character = cluster[0]
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    command = _COMMANDS.get(cluster, "")
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if category == "Cf" or name.startswith(("VARIATION", "COMBINING", "EMOJI MODIFIER")):
        return ""
    if category == "Zs":
        return "~"
    if script := _SCRIPT_COMMANDS.get(unicodedata.decomposition(character).partition(" ")[0]):
        return f"{script}{{{_transliterate_cluster(cluster)}}}"
    if _T1_COMMANDS.search(command):
        return rf"{{\fontencoding{{T1}}\selectfont{command}}}"
    if _NATIVE_CHARACTERS.fullmatch(cluster):
        return cluster
    if category[0] in "LM" and not _LATIN_AND_GREEK_BLOCKS.fullmatch(character):
        return cluster
    fallback = _transliterate_cluster(cluster)
    if not command or "\\fontencoding" in command:
        return rf"{{\ifdefined\Umathcode {cluster}\else {fallback}\fi}}"
    for macro in re.findall(r"\\[a-zA-Z]+", command):
        if not _KERNEL_COMMANDS.fullmatch(macro):
            command = rf"{{\ifdefined{macro}{{{command}}}\else {fallback}\fi}}"
    return command if command.endswith("}") else f"{{{command}}}"


def _transliterate_cluster(cluster: str) -> str:
    """`cluster` from its Unicode decomposition, or else as its code point."""
    base, *others = list(unicodedata.normalize("NFKD", cluster))
    if base == cluster or not _LATIN_AND_GREEK_BLOCKS.fullmatch(base):
        return f"(U+{ord(cluster[0]):04X})"
    characters = [base, *(other for other in others if not unicodedata.combining(other))]
    # An ASCII character from a decomposition may be one of LaTeX's special characters.
    text = "".join(
        rf"\texttt{{\char{ord(c)}}}" if c in '\\{}$&#^_%~<>|"' else replace_unicode(c)
        for c in characters
    )
    for accent in (_ACCENTS[other] for other in others if other in _ACCENTS):
        text = rf"\{accent}{{{text}}}" if base.isascii() else text
    return text
