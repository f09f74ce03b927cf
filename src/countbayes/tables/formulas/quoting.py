"""Let any column name pass through parsers that know only Python's identifiers."""

import keyword
import re
import unicodedata

TEXT = r"""'[^']*'|"[^"]*\""""
NAME = r"`(?:\\`|[^`])*`"
"""As in R, a back quote inside a name follows a backslash."""
QUOTED = f"{NAME}|{TEXT}"

_TOKEN = re.compile(rf"({TEXT})|({NAME})|(?<![\w.])([^\W\d]\w*)(?![\w.])")
_ALIAS = re.compile(r"_quoted_\d+_")
_CONSTANTS = ("True", "False", "None")


def quote(name: str) -> str:
    """The name in back quotes."""
    return "`" + name.replace("`", "\\`") + "`"


def unquote(token: str) -> str:
    """The name that a token spells, with or without back quotes."""
    return token[1:-1].replace("\\`", "`") if token.startswith("`") else token


def _is_plain(name: str) -> bool:
    """Whether Python reads it as a name, and as this very one: it would turn µ into μ."""
    is_kept = unicodedata.is_normalized("NFKC", name)
    return name.isidentifier() and is_kept and not keyword.iskeyword(name)


def with_aliases(text: str) -> tuple[str, dict[str, str]]:
    """`text` with an identifier in place of each awkward name, and what those stand for."""
    aliases: dict[str, str] = {}

    def replaced(match: re.Match[str]) -> str:
        literal, quoted, bare = match.groups()
        if literal or bare in _CONSTANTS:
            return match[0]
        name = bare or unquote(quoted)
        if _is_plain(name):
            return name
        return aliases.setdefault(name, f"_quoted_{len(aliases)}_")

    return _TOKEN.sub(replaced, text), {alias: name for name, alias in aliases.items()}


def restored(code: str, names: dict[str, str]) -> str:
    """The reverse of `with_aliases`."""
    return _ALIAS.sub(lambda match: quote(names[match[0]]) if match[0] in names else match[0], code)
