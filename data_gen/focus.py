"""More of chosen symbols than the seed has: a floor under the rare ones, and a focus on a model's weak spots.

A target is a command, a character or an environment's bare name.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random
from string import ascii_letters, ascii_uppercase

from formula_kit.data_gen.terms import NUMBER, VARIABLE, symbol_kind
from formula_kit.errors import FormulaKitError
from formula_kit.latex import normalize, tokenize
from formula_kit.latex.table import COMMANDS, ENVIRONMENTS, Arg, Kind, Mode
from formula_kit.progress import log

_LOOK_ALIKES = r"""
v \nu \upsilon u \mu   p \rho   w \omega   x X \chi \times   k K \kappa   a \alpha   n \eta   t \tau   y \gamma
\epsilon \varepsilon \in   \phi \varphi \psi \Phi   \theta \vartheta \Theta   \zeta \xi   \delta \sigma \partial
1 l I \ell \iota   0 o O \circ   c C   s S   z Z   \Pi \prod   \Sigma \sum   \Lambda \wedge   U \cup   V \vee
\sim \simeq \approx \cong   \hat \check \bar \tilde \vec \dot \ddot
"""
LOOK_ALIKES = tuple(group.split() for group in re.split(r"\n| {3}", _LOOK_ALIKES.strip()))
"""Groups of symbols that are easily taken for each other."""
FOCUS_SHARE = 0.5
"""The share of formulas that a focus aims. The rest keep the seed's distribution, so that a model forgets nothing."""

_MARGIN = 1.15  # A floor's draws can fail as any others can.
_NAMES = re.compile(r"\\begin\{(\w+)\}(?:\{[^{}]*\})?|(\\(?:end|text\w*|operatorname))\*?\{[^{}]*\}")
_PRIME = "'"  # The mixer spells it as a superscript, and the normal form as this.
_FRACTIONS = (Arg.MATH, Arg.MATH)


def read_focus(file: str | Path) -> dict[str, float]:
    """Weights from a JSON object such as `{"\\\\xi": 3, "cases": 1.5}`."""
    try:
        weights = json.loads(Path(file).read_bytes())
    except ValueError as error:
        raise FormulaKitError(rf"{file} is not JSON (there, \nu is written \\nu): {error}") from None
    if not isinstance(weights, dict):
        raise FormulaKitError(f'{file} must hold one JSON object, such as {{"\\\\xi": 3, "cases": 1.5}}')
    return weights


def targets_in(text: str) -> set[str]:
    """The targets that a formula shows. The letters of a name or of prose don't count."""
    names = {environment or command for environment, command in _NAMES.findall(text)}
    tokens = (_PRIME if token == r"\prime" else token for token in tokenize(_NAMES.sub(" ", text)))
    return names.union(tokens, [r"\begin"] * (r"\end" in names))


class Aim:
    """Decides which draws must show which target, and gets it into them. `formulas` are texts from terms."""

    def __init__(
        self, formulas: Sequence[str], weights: Sequence[int], floor: float, focus: Mapping[str, float]
    ) -> None:
        if not 0 <= floor <= 1:
            raise FormulaKitError(f"the floor is a share of the formulas, from 0 to 1, not {floor}")
        self._holders: dict[str, list[int]] = defaultdict(list)
        self._hosts: dict[str, list[int]] = defaultdict(list)
        for number, text in enumerate(formulas if floor or focus else ()):
            for target in targets_in(text):
                self._holders[target].append(number)
            for role in {_role(word) for word in _words(text)} - {None}:
                self._hosts[str(role)].append(number)

        self._focus = self._checked(focus)
        commands = [name for name in self._holders if name in ENVIRONMENTS or name[0] == "\\"]
        # A focus thins everything else, and a share in the seed says only roughly what the walk gives.
        enough = floor * sum(weights) * (6 if self._focus else 3)
        self._rare = [
            target
            for target in sorted(set(commands).union(*LOOK_ALIKES))
            if self._reachable(target) and sum(weights[number] for number in self._holders[target]) < enough
        ]
        self._period = max(int(1 / (floor * _MARGIN)), 1) if floor else 1
        if len(self._rare) > self._period:
            raise FormulaKitError(
                f"a floor of {floor:g} for {len(self._rare)} rare symbols needs more than all of the formulas; "
                f"use {0.9 / _MARGIN / len(self._rare):.2g} or less"
            )

    def target(self, draw: int, rng: Random) -> str | None:
        """What the draw with this number must show. Rare targets take turns, so that none is missed by chance."""
        turn, phase = divmod(draw % self._period * len(self._rare), self._period)
        if phase < len(self._rare):
            return self._rare[turn]
        if self._focus and rng.random() < FOCUS_SHARE:
            return rng.choices(list(self._focus), list(self._focus.values()))[0]
        return None

    def start(self, target: str, rng: Random) -> int:
        """A seed formula that has `target`, or one with a place for it: few of the first would soon be recited."""
        holders, hosts = self._holders[target], self._hosts[_place(target) or ""]
        return rng.choice(holders if holders and (not hosts or rng.random() < 0.5) else hosts)

    def _reachable(self, target: str) -> bool:
        return bool(self._holders[target] or self._hosts[_place(target) or ""])

    def _checked(self, focus: Mapping[str, float]) -> dict[str, float]:
        weights: dict[str, float] = defaultdict(float)
        for name, weight in focus.items():
            if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight < math.inf:
                raise FormulaKitError(f"the weight of {name} must be a number from 0 up, not {weight!r}")
            if not name.isprintable():
                raise FormulaKitError(rf"{name!r} is not a symbol or an environment (in JSON, \nu is written \\nu)")
            # Labels have one spelling, so a focus on \leq is one on \le.
            spelt = tokenize(normalize(f"x {name} x"))
            target = spelt[1] if len(spelt) == 3 and name not in ENVIRONMENTS and not self._holders[name] else name
            target = _PRIME if target == r"\prime" else target
            if not self._reachable(target):
                log.warning("The focus on %s is left out: no formula of the seed has it, or a place for it", name)
            elif weight:
                weights[target] += weight
        if any(focus.values()) and not weights:
            raise FormulaKitError("no formula of the seed has a place for anything in the focus")
        return dict(sorted(weights.items()))


def plant(text: str, target: str, rng: Random) -> str:
    """`text`, from the mixer, with `target` in the place of every use of one symbol of its class."""
    place = _place(target)
    words = sorted(word for word in _words(text) if place and _role(word) == place)
    if not words or target in targets_in(text):
        return text
    old, new = rng.choice(words), target
    if target in ENVIRONMENTS:
        return text.replace(f"{{{old}}}", f"{{{new}}}")
    if target in COMMANDS and COMMANDS[target].args == (Arg.MATH,):
        is_font = COMMANDS[target].kind is Kind.FONT and target != r"\boldsymbol"
        new = f"{target}{{{rng.choice(ascii_uppercase) if is_font else old}}}"
    end = "(?={)" if place == "fraction" else "(?= )"
    if target == _PRIME:  # Not where a script follows, which could make two superscripts.
        new, end = f"{old}'", "(?= (?![_^]))"
    return re.sub(f"(?<![^ ]){re.escape(old)}{end}", lambda _: new, text)


def _words(text: str) -> set[str]:
    """The symbols, fractions and environments that stand by themselves, and not inside a name or a font."""
    symbols = {word.removesuffix("{") for word in text.split(" ") if word.count("{") == word.endswith("{")}
    return symbols.union(re.findall(r"\\begin\{(\w+)\}", text))


def _role(word: str) -> str | None:
    """The class of things that `word` can be replaced by."""
    if word in ENVIRONMENTS:
        return "matrix" if word.endswith("matrix") else None
    if word.isdigit() and word.isascii():
        return NUMBER
    command = COMMANDS.get(word)
    if command is None and not (len(word) == 1 and word in ascii_letters + "+-*=<>"):
        return None
    if command and (command.args or command.mode is Mode.TEXT):
        return "fraction" if command.kind is Kind.FRACTION and command.args == _FRACTIONS else None
    kind = symbol_kind(word)
    return kind if kind in (VARIABLE, "op", "function", "bin", "rel") else None


def _place(target: str) -> str | None:
    """The class of things that `target` can replace."""
    if target == _PRIME:
        return VARIABLE
    command = COMMANDS.get(target)
    if command and command.mode is not Mode.TEXT:
        wraps = command.args == (Arg.MATH,) and command.kind in (Kind.ACCENT, Kind.FONT)
        if wraps or (command.kind is Kind.ORD and not command.args):
            return VARIABLE
    return _role(target)
