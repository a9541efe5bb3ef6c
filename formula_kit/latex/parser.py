"""Text to a tree, by the command table."""

from bisect import bisect_left
from itertools import accumulate

from formula_kit.latex.cursor import END, MAX_DEPTH, Cursor, LimitError
from formula_kit.latex.literals import read_columns
from formula_kit.latex.table import (
    ALL_COMMANDS,
    ALL_ENVIRONMENTS,
    ATOMS,
    MARKS,
    MATH_CHARACTERS,
    PEEKERS,
    TEXT_CHARACTERS,
    Arg,
    Command,
    Kind,
    Mode,
    is_chinese,
)
from formula_kit.latex.tokens import is_word
from formula_kit.latex.tree import (
    Argument,
    Array,
    Call,
    Dollars,
    Fenced,
    Group,
    Node,
    Nodes,
    Row,
    Scripts,
    Span,
    Spans,
    Symbol,
)

_STRUCTURAL = {Kind.INFIX, Kind.SCRIPT, Kind.LIMITS, Kind.ENVIRONMENT, Kind.ROW, Kind.RULE}


def _leaves(characters: str, mode: Mode) -> dict[str, Symbol]:
    plain = (c for c in ALL_COMMANDS.values() if not c.args and not c.package)
    names = [c.name for c in plain if c.kind not in _STRUCTURAL and c.works_in(mode)]
    return {text: Symbol(text) for text in (*characters, "~", *names) if text != "\\ "}


_MATH_LEAVES = _leaves(MATH_CHARACTERS, Mode.MATH)
_TEXT_LEAVES = _leaves(TEXT_CHARACTERS, Mode.TEXT)
_SCRIPT_MARKS = {"_": "_", r"\sb": "_", "^": "^", r"\sp": "^", "'": "'"}
_OPTION_END = "\0]"  # Stands in for the ] that closes an optional argument. No text gives this token.
_CLOSERS = frozenset([END, "}", "&", "$", r"\right", r"\end", r"\cr", r"\)", _OPTION_END])
_MATH_SHIFTS = {"$": "$", r"\(": r"\)"}
_PRIME, _SPACE, _CONTROL_SPACE = Symbol(r"\prime"), Symbol(" "), Symbol("\\ ")
_NODE_ARGS = {Arg.MATH, Arg.TEXT, Arg.BRACED_TEXT, Arg.AMBIENT, Arg.GLYPH, Arg.ROWS}


def parse(text: str, *, packages: bool = False) -> Nodes:
    """The tree of a formula, given without `$` around it. Raises `ParseError`.

    With `packages` it may use what the `paper` style adds: the commands of more packages, and Chinese.
    """
    parser = _Parser(text)
    parser.packages = packages
    return parser.formula()


def parse_with_spans(text: str, *, packages: bool = False) -> tuple[Nodes, Spans]:
    """As `parse`, with the characters of `text` from which each node was read."""
    parser, spans = _Parser(text), Spans()
    parser.packages = packages
    parser.spans, parser.offsets = spans, [0, *accumulate(map(len, parser.tokens))]
    return parser.formula(), spans


class _Parser(Cursor):
    depth = 0
    packages = False
    spans: Spans | None = None
    offsets: list[int]
    """Where each token starts, if `spans` are recorded."""

    def located[N: Node](self, node: N, start: int, end: int | None = None) -> N:
        """Record that a node was read from the token at `start` up to `end`, or up to the cursor."""
        if self.spans is None:
            return node
        end = self.at if end is None else end
        while end - 1 > start and self.tokens[end - 1].isspace():  # Left by a look for an optional argument.
            end -= 1
        return self.spans.add(node, Span(self.offsets[start], self.offsets[end]))

    def formula(self) -> Nodes:
        nodes = self.sequence(True)
        while nodes and self.take("$"):
            start = self.at - 1
            prose = self.sequence(False, "$")
            self.close("$", "$")
            dollars = self.located(Dollars(prose), start)
            rest = self.sequence(True)
            if not rest:
                self.fail("a $ has no partner")
            nodes += (dollars, *rest)
        self.close(END, "")
        return nodes

    def close(self, closer: str, opener: str) -> None:
        token = self.tokens[self.at]
        if token == closer:
            self.at += 1
        elif token in ("&", r"\cr"):
            self.fail(f"{token} is outside an alignment, or inside a group in one")
        elif opener:
            shown = "the formula's end" if token == END else token.lstrip("\0")
            self.fail(f"{opener} is still open at {shown}")
        else:
            self.fail(f"{token} closes nothing")

    def sequence(self, math: bool, stop: str = END, start: Nodes = (), owner: str = "") -> Nodes:
        """Read nodes up to a closing token or `stop`, and leave the cursor on it.

        `owner` is `\\left`, or a command that puts no braces around this list.
        """
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"the formula is nested more than {MAX_DEPTH} deep", error=LimitError)
        nodes, tokens, leaves = list(start), self.tokens, _MATH_LEAVES if math else _TEXT_LEAVES
        divided, locating = False, self.spans is not None
        at = self.at
        while True:
            token = tokens[at]
            at += 1
            if token in leaves:
                nodes.append(self.located(leaves[token], at - 1, at) if locating else leaves[token])
            elif token.isspace():
                if not (math or is_word(tokens[at - 2])):
                    nodes.append(self.located(_SPACE, at - 1, at))
            elif token == stop or (token in _CLOSERS and (math or token != "$")):
                break
            else:
                self.at = at
                if token == "{":
                    nodes.append(self.located(Group(self.group(math)), at - 1))
                elif math and token in _SCRIPT_MARKS:
                    self.script(nodes, _SCRIPT_MARKS[token])
                elif not math and token in _MATH_SHIFTS:
                    body = self.sequence(True)
                    self.close(_MATH_SHIFTS[token], token)
                    nodes.append(self.located(Dollars(body), at - 1))
                elif self.packages and is_chinese(token):
                    nodes.append(self.located(Symbol(token), at - 1))
                else:
                    command = self.command(token, math)
                    if command.kind is Kind.INFIX:
                        if owner not in ("", r"\left"):
                            self.fail(f"{token} needs braces of its own inside {owner}", at - 1)
                        if divided:
                            self.fail(f"{token} is the second fraction in one group", at - 1)
                        divided = True
                    elif token == r"\middle":
                        if owner != r"\left":
                            self.fail(r"\middle is outside \left and \right", at - 1)
                        divided = False
                    elif command.kind is Kind.LIMITS and not (nodes and _is_operator(nodes[-1])):
                        self.fail(f"{token} must follow an operator", at - 1)
                    elif command.kind is Kind.RULE or command.kind is Kind.CELL:
                        self.fail(f"{token} must open a row or cell of an array", at - 1)
                    nodes.append(self.located(self.construct(command, math), at - 1))
                at = self.at
        self.at = at - 1
        self.depth -= 1
        return tuple(nodes)

    def group(self, math: bool, start: Nodes = (), inline: str = "") -> Nodes:
        body = self.sequence(math, END, start, inline)
        self.close("}", "{")
        return body

    def command(self, token: str, math: bool) -> Command:
        command = ALL_COMMANDS.get("\\ " if token[1:].isspace() else token)
        if command is None:
            if len(token) > 1:
                self.fail(f"{token} is not a known command", self.at - 1)
            if token in _SCRIPT_MARKS:
                self.fail(f"{token} works only in math", self.at - 1)
            self.fail(f"the character {token!r} can't be used here", self.at - 1)
        if command.package and not self.packages:
            self.fail(f"{token} is not a known command without the package {command.package}", self.at - 1)
        if command.mode is (Mode.TEXT if math else Mode.MATH):
            self.fail(f"{token} works only in {command.mode.value}", self.at - 1)
        return command

    def construct(self, command: Command, math: bool) -> Node:
        name = command.name
        if name == r"\left":
            left, body = self.delimiter(name), self.sequence(True, owner=name)
            self.close(r"\right", name)
            return Fenced(left, body, self.delimiter(r"\right"))
        if name == r"\begin":
            return self.environment(math)
        if name == "\\ ":
            if self.peek() in (END, "\\\\"):
                self.fail("the renderer strips this space, which leaves a stray backslash", self.at - 1)
            return _CONTROL_SPACE
        if not command.args:
            return Symbol(name)
        start = self.at
        call = Call(name, tuple([self.argument(arg, command, math) for arg in command.args]))
        if name == r"\operatorname" and not {"'", r"\prime"}.isdisjoint(self.tokens[start : self.at]):
            self.fail(r"' is no prime inside \operatorname, and the tree can't keep the two apart", start)
        return call

    def argument(self, arg: Arg, command: Command, math: bool) -> Argument:
        name = command.name
        if arg is Arg.MATH or arg in _NODE_ARGS:
            inner = arg is Arg.MATH or arg is Arg.ROWS or (math and arg is Arg.AMBIENT)
            if self.take("{"):
                return self.group(inner, inline=name if command.inline else "")
            if arg is Arg.BRACED_TEXT or command.braced:
                self.fail(f"{name} lacks an argument in braces")
            if command.primitive:
                # \mathbin\star sets a character where \mathbin{\star} sets a box, and the tree can't tell them apart.
                return self.field(name, any_class=not name.startswith(r"\math"))
            return self.token(name, inner)
        if arg is Arg.OPTIONAL_MATH:
            if not self.take("["):
                return None
            end = self.find("]", name)
            self.tokens[end] = _OPTION_END
            body = self.sequence(True)
            self.close(_OPTION_END, "[")
            if self.at != end + 1:
                self.fail(f"the option of {name} needs braces around it inside another option", self.at - 1)
            return body[0].body if len(body) == 1 and isinstance(body[0], Group) else body
        if arg is Arg.OVER:
            body = self.sequence(True, r"\over")
            self.close(r"\over", name)
            return body
        return self.literal(arg, name)

    def token(self, owner: str, math: bool) -> Nodes:
        """A macro's argument without braces: one token."""
        token = self.peek()
        leaf, command = (_MATH_LEAVES if math else _TEXT_LEAVES).get(token), ALL_COMMANDS.get(token)
        if self.packages and command and command.package and not command.args and math:
            leaf = Symbol(token)
        if leaf is None or (command and command.kind not in ATOMS):
            self.fail(f"{owner} lacks an argument")
        if not token.isascii():  # TeX would take its first byte.
            self.fail(f"{token} needs braces after {owner}")
        self.at += 1
        return (self.located(leaf, self.at - 1),)

    def field(self, owner: str, any_class: bool = True) -> Nodes:
        """A script or a primitive's argument without braces: one symbol, or a command that makes its own group."""
        token = self.peek()
        command = ALL_COMMANDS.get(token)
        if command is None:
            if token in _MATH_LEAVES and token != "~" and token.isascii() and (any_class or token.isalnum()):
                self.at += 1
                return (self.located(_MATH_LEAVES[token], self.at - 1),)
        elif command.bare and (self.packages or not command.package) and (any_class or command.kind is Kind.ORD):
            return (self.next_construct(True),)
        if token in _CLOSERS or token in _SCRIPT_MARKS:
            self.fail(f"{owner} lacks an argument")
        self.at += 1
        if token not in _MATH_LEAVES:
            self.command(token, True)
        self.fail(f"{token} needs braces after {owner}", self.at - 1)

    def script(self, nodes: list[Node], mark: str) -> None:
        start = self.at - 1
        previous = base = nodes.pop() if nodes else None
        sub = sup = None
        if isinstance(base, Scripts):
            sub, sup, base = base.sub, base.sup, base.base
        elif _divides(base):
            assert base is not None
            nodes.append(base)
            previous = base = None
        if previous is not None and self.spans is not None:
            start = bisect_left(self.offsets, self.spans[previous].start)
        inner = _accented(base)
        used = (sub, inner.sub if inner else None) if mark == "_" else (sup, inner.sup if inner else None)
        if used != (None, None):
            self.fail(f"double {'sub' if mark == '_' else 'super'}script", self.at - 1)
        primes: Nodes = ()
        if mark == "'":
            primes = (self.located(_PRIME, self.at - 1),)
            while self.tokens[self.at] == "'":
                self.at += 1
                primes += (self.located(_PRIME, self.at - 1),)
            if _SCRIPT_MARKS.get(self.tokens[self.at]) != "^":
                nodes.append(self.located(Scripts(base, sub, primes), start))
                return
            self.at += 1
        if self.take("{"):
            body = self.group(True, primes)
        else:
            body = primes + self.token(mark, True) if primes else self.field(mark)
        nodes.append(self.located(Scripts(base, body, sup) if mark == "_" else Scripts(base, sub, body), start))

    def environment(self, math: bool) -> Array:
        start = self.at - 1
        name = self.braced(r"\begin")
        environment, opener = ALL_ENVIRONMENTS.get(name), rf"\begin{{{name}}}"
        if environment is None or (environment.package and not self.packages):
            self.fail(f"{name} is not an environment that works in inline math", start)
        if not math and environment.mode is Mode.MATH:
            self.fail(f"{opener} works only in math", start)
        has_position = environment.args == (Arg.POSITION,) and not name.endswith("*")
        if has_position and self.peek() == "[" and not self.at_position():
            args: tuple[str | None, ...] = (None,)  # amsmath hands back a bracket that holds anything else.
        else:
            args = tuple([self.literal(arg, opener) for arg in environment.args])
        limit = environment.columns
        if limit is None and Arg.COLUMNS in environment.args:
            _, limit = read_columns(args[-1] or "") or ("", 0)
        rows = [self.row(name, environment.cells is Mode.MATH, limit)]
        while self.tokens[self.at] in ("\\\\", r"\cr"):
            last = rows[-1].cells[-1][-1:]
            if self.tokens[self.at] == r"\cr" and last and type(last[0]) is Symbol and last[0].text in PEEKERS:
                self.fail(r"dots differ before \cr and \\, and the tree can't keep the two apart")
            self.at += 1
            if self.tokens[self.at - 1] == "\\\\":
                self.take("*")
                if gap := self.literal(Arg.OPTIONAL_LENGTH, "\\\\"):
                    rows[-1] = Row(rows[-1].cells, rows[-1].rules, gap)
            rows.append(self.row(name, environment.cells is Mode.MATH, limit))
        self.close(r"\end", opener)
        end = self.at - 1
        if (closed := self.braced(r"\end")) != name:
            self.fail(rf"{opener} is closed by \end{{{closed}}}", end)
        return Array(name, args, tuple(rows))

    def row(self, name: str, math: bool, limit: int | None) -> Row:
        rules: list[Node] = []
        while self.peek() in (r"\hline", r"\cline"):
            rules.append(self.next_construct(math))
        cells, used = [], 0
        while True:
            start: Nodes = ()
            span = 1
            if self.peek() in (r"\multicolumn", r"\hdotsfor"):
                call = self.next_construct(math)
                assert isinstance(call, Call)
                start, span = (call,), int(str(call.args[0]) or 1)
            used += span
            if limit is not None and used > limit:
                self.fail(f"this row has more cells than the {limit} that {name} has room for", self.at - 1)
            cells.append(self.sequence(math, "\\\\", start))
            if not self.take("&"):
                return Row(tuple(cells), tuple(rules))

    def next_construct(self, math: bool) -> Node:
        start = self.at
        self.at += 1
        return self.located(self.construct(ALL_COMMANDS[self.tokens[start]], math), start)


def kind_of(node: Node | None) -> Kind | None:
    """The class in the command table of a node that is a command."""
    command = ALL_COMMANDS.get(node.text if isinstance(node, Symbol) else node.name if isinstance(node, Call) else "")
    return command.kind if command else None


def _accented(node: Node | None) -> Scripts | None:
    """The inside of `{\\vec{x}^2}`. TeX drops the braces around a lone accent, so its scripts meet the outer ones."""
    if type(node) is Group and len(node.body) == 1 and isinstance(only := node.body[0], Scripts):
        return only if type(only.base) is Call and only.base.name in MARKS else None
    return None


def _divides(node: Node | None) -> bool:
    return kind_of(node) in (Kind.INFIX, Kind.FENCE, Kind.ROW)


def _is_operator(node: Node) -> bool:
    return kind_of(node.base if isinstance(node, Scripts) else node) in (Kind.OP, Kind.FUNCTION, Kind.LIMITS)
