"""Numbers that a reply states by name, in plain text, Markdown or LaTeX."""

import re

_MARKUP = re.compile(r"\\(?:text\w*|math\w+)|\\[,;:!()\[\] ]|[{}*$`\"&#]")
_STATEMENT_END = re.compile(r"[,;\n]|\.(?!\d)|\b(?:and|as|because|since|which|where)\b|\b(?:a|b|answer) *[=:]", re.I)


def stated(name: str, text: str) -> str | None:
    """The last whole number given as `name = 3`, `name: 3` or `name is 3`. Of `name = 2 + 1 = 3`, it is the end."""
    text = re.sub(r"(=[ $]*)?\\boxed", lambda box: box[1] or " answer = ", text)
    text = _MARKUP.sub(" ", text).replace("−", "-").replace("\\equiv", "=").replace("≡", "=")
    starts = re.finditer(rf"(?<![-+/×] )(?<![-+/×])\b{name}\b *(?:=|:|is\b:?|\n)\s*", text, re.IGNORECASE)
    for start in reversed(list(starts)):
        statement = _STATEMENT_END.split(text[start.end() :][:200], maxsplit=1)[0]
        if number := re.match(r"\s*(-?\d+)(?!\d|\.\d|\s*[-+/×]\s*\d)", statement.rpartition("=")[2]):
            return number[1]
    return None
