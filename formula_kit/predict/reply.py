"""Find the LaTeX in a model's reply."""

import re

_OPENING = re.compile(r"```[ \t]*(?:(?:latex|tex|math)(?![a-z])|[a-z]*[ \t]*(?=\r?\n))?", re.IGNORECASE)
_DOCLING_TAG = re.compile(r"</?(?:formula|doctag)>|<loc_\d+>")
_DELIMITERS = (("$$", "$$"), ("$", "$"), (r"\[", r"\]"), (r"\(", r"\)"))


def extract_hosted(reply: str) -> str:
    """As the competition's evaluator does: a fence counts only with its markers on lines of their own."""
    reply = reply.replace("\0", "\N{REPLACEMENT CHARACTER}").split("</think>", 1)[-1]  # No text file holds a NUL.
    blocks: dict[str, str] = {}
    language: str | None = None
    lines: list[str] = []
    for line in reply.split("\n"):
        marker = line.strip()
        if language is None and marker.startswith("```") and "`" not in marker[3:]:
            language, lines = marker[3:].strip(), []
        elif language is not None and marker == "```":
            blocks[language], language = "\n".join(lines), None
        else:
            lines.append(line)
    return blocks.get("latex", blocks.get("", reply)).strip()


def extract_latex(reply: str) -> str:
    """The formula without thoughts, fences (even unclosed or on one line), granite-docling's tags or delimiters."""
    text = extract_hosted(reply).partition("<think>")[0]
    if opening := _OPENING.search(text):
        text = text[opening.end() :].partition("```")[0]
    text = _DOCLING_TAG.sub("", text).strip()
    for left, right in _DELIMITERS:
        inner = text[len(left) : -len(right)]
        # `$a$ or $b$` starts and ends with a dollar too, but they are not a pair.
        if inner and text.startswith(left) and text.endswith(right) and not _closes_early(inner, right):
            return inner.strip()
    return text


def closed(latex: str) -> str:
    """A formula that was cut off, with whatever is open closed. One that no ending would mend comes back as it is."""
    from formula_kit.decoding.closing import Ending
    from formula_kit.decoding.engine import byte_matcher
    from formula_kit.decoding.grammar import Wrapping

    matcher, written = byte_matcher(Wrapping.REPLY), latex.encode()
    if not written or matcher.validate_tokens(list(written)) < len(written):
        return latex
    matcher.consume_tokens(list(written))
    return extract_latex(latex + Ending(matcher, written, 0).text.decode())


def _closes_early(inner: str, closer: str) -> bool:
    depth = 0
    for token in re.findall(r"\\.|[{}$]", inner):
        depth += (token == "{") - (token == "}")
        if depth == 0 and closer.startswith(token):
            return True
    return False
