"""The ways in which the decoding loop can choose tokens. Each sees the device's results once a step."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from formula_kit.decoding.loop.driver import Reply, Step
from formula_kit.decoding.loop.stock_cache import prepare_generation
from formula_kit.decoding.prefix import Prefix
from formula_kit.decoding.transfer import download, likeliest, masked, ranked, upload

type Budgets = Sequence[int] | Mapping[int, int]
"""The most tokens of a reply, the end token among them, by the prompt's number."""
type Warp = Callable[[Sequence[Reply], Tensor], Tensor]
"""From logits to those to sample from. It may overwrite them."""

# Nats below the best beam. On 240 arXiv formulas, each search that was put right had all its beams within 3.
_BEAM_DEPTH = 4.0


@dataclass
class Greedy:
    """The likeliest token, or with `grammar` the likeliest that it allows."""

    ends: Collection[int]
    budgets: Budgets
    grammar: Prefix | None = None
    """The state of an empty reply."""
    give_up: Callable[[Reply], bool] = lambda reply: False
    """Asked after each token whether to stop an unfinished reply."""
    _prefixes: dict[int, Prefix] = field(default_factory=dict, init=False)
    _unread: tuple[list[Reply], Tensor] | None = field(default=None, init=False)

    def step(self, replies: Sequence[Reply], logits: Tensor) -> Step:
        scores = logits.log_softmax(-1)
        if self.grammar:
            return self._step_in_grammar(replies, scores, self.grammar)
        step, (best, tokens) = Step(), download(*scores.max(-1))
        for row, (reply, score, token) in enumerate(zip(replies, best.tolist(), tokens.tolist(), strict=True)):
            if self._extend(reply, int(token), score, step):
                step.keep(row, reply)
        return step

    def _step_in_grammar(self, replies: Sequence[Reply], scores: Tensor, empty: Prefix) -> Step:
        """Where none of the likeliest tokens is allowed, the device chooses under a mask and is read a step later."""
        step, stuck, masks = Step(), [], []
        late, choices = self._unread or ([], scores.new_empty(2, 0))
        top, chosen = download(likeliest(scores), choices)
        over = {
            reply.prompt
            for reply, (score, token) in zip(late, chosen.T.tolist(), strict=True)
            if not self._extend(reply, int(token), score, step)
        }
        for row, (reply, values, tokens) in enumerate(zip(replies, *ranked(top), strict=True)):
            if reply.prompt in over:
                continue
            prefix = self._prefixes.setdefault(reply.prompt, empty)
            rank = prefix.first_allowed(tokens, values)
            if rank != 0:
                reply.overruled = len(reply.tokens)
            if rank is None:
                stuck.append(row)
                masks.append(prefix.mask(scores.shape[1], tokens))
            elif self._extend(reply, int(tokens[rank]), float(values[rank]), step):
                step.keep(row, reply)
        self._unread = None
        if stuck:
            best, step.unread = masked(scores[upload(stuck, scores.device)], np.stack(masks)).max(-1)
            self._unread = [replies[row] for row in stuck], torch.stack([best, step.unread.float()])
            for row in stuck:
                step.keep(row, replies[row])
        return step

    def _extend(self, reply: Reply, token: int, score: float, step: Step) -> bool:
        """Add the token, and return whether the reply goes on."""
        reply.tokens.append(token)
        reply.log_probability += score
        reply.ended = token in self.ends
        prefix = self._prefixes.pop(reply.prompt, None)
        if reply.ended or len(reply.tokens) >= self.budgets[reply.prompt] or self.give_up(reply):
            step.finished.append(reply)
            return False
        if prefix:
            self._prefixes[reply.prompt] = prefix.after(token) or prefix
        return True


@dataclass
class Beams:
    """Up to `width` whole replies to each prompt, in no order. One that outruns its budget is dropped."""

    ends: Collection[int]
    budgets: Budgets
    width: int
    _finished: defaultdict[int, list[float]] = field(default_factory=lambda: defaultdict(list), init=False)

    def step(self, replies: Sequence[Reply], logits: Tensor) -> Step:
        step, (scores, tokens) = Step(), ranked(*download(likeliest(logits.log_softmax(-1), self.width)))
        options: defaultdict[int, list[tuple[float, int, int]]] = defaultdict(list)
        for row, reply in enumerate(replies):
            own = zip(scores[row].tolist(), tokens[row].tolist(), strict=True)
            options[reply.prompt] += [(reply.log_probability + score, row, token) for score, token in own]
        for prompt, offered in options.items():
            offered.sort(reverse=True)
            finished = self._finished[prompt]
            floor = max([offered[0][0], *finished]) - _BEAM_DEPTH
            for total, row, token in offered[: self.width - len(finished)]:
                longer = Reply(prompt, [*replies[row].tokens, token], total, token in self.ends)
                if total > floor and longer.ended:
                    finished.append(total)
                    step.finished.append(longer)
                elif total > floor and len(longer.tokens) < self.budgets[prompt]:
                    step.keep(row, longer)
        return step


@dataclass
class Sampling:
    """`size` independent replies to each prompt. Those that agree so far are computed once.

    Each prompt has its own RNG, so its replies don't depend on the others. `log_probability` is from before `warp`.
    """

    ends: Collection[int]
    budgets: Budgets
    rng: Callable[[int], np.random.Generator]
    """Called once with each prompt's number."""
    warp: Warp
    size: int = 1
    _rngs: dict[int, np.random.Generator] = field(default_factory=dict, init=False)
    _counts: list[int] = field(default_factory=list, init=False)

    def step(self, replies: Sequence[Reply], logits: Tensor) -> Step:
        counts = self._counts + [self.size] * (len(replies) - len(self._counts))  # New prompts come last.
        draws = np.ones((len(replies), max(counts)), np.float32)
        for row, (reply, count) in enumerate(zip(replies, counts, strict=True)):
            if not reply.tokens:
                self._rngs[reply.prompt] = self.rng(reply.prompt)
            draws[row, :count] -= self._rngs[reply.prompt].random(count, np.float32)
        scores = logits.log_softmax(-1)
        drawn = _inverse_cdf(self.warp(replies, logits).softmax(-1), upload(draws, logits.device))
        tokens, values = (part.tolist() for part in download(drawn, scores.gather(1, drawn)))
        step, self._counts = Step(), []
        for row, (reply, count) in enumerate(zip(replies, counts, strict=True)):
            for token, times in Counter(tokens[row][:count]).items():
                total = reply.log_probability + values[row][tokens[row].index(token)]
                longer = Reply(reply.prompt, [*reply.tokens, int(token)], total, int(token) in self.ends)
                if longer.ended or len(longer.tokens) >= self.budgets[reply.prompt]:
                    step.finished += [longer] * times
                else:
                    step.keep(row, longer)
                    self._counts.append(times)
        return step


def _inverse_cdf(probabilities: Tensor, draws: Tensor) -> Tensor:
    """The token on which each draw in (0, 1] falls: rows × draws."""
    totals = probabilities.cumsum(-1)
    # A network that has diverged gives NaN, which sorts last.
    drawn = torch.searchsorted(totals, draws * totals[:, -1:]).clamp(max=totals.shape[1] - 1)
    # A GPU sums in parallel, so rounding can leave a step in the totals at a banned token.
    return torch.where(probabilities.gather(1, drawn) > 0, drawn, probabilities.argmax(-1, keepdim=True))


def tempered(temperature: float, banned: Collection[int] = ()) -> Warp:
    """Divides logits by the temperature, and never samples the banned tokens."""

    def warp(replies: Sequence[Reply], logits: Tensor) -> Tensor:
        return (logits / temperature).index_fill_(1, upload(sorted(banned), logits.device), -torch.inf)

    return warp


def as_generate(network: Any, request: Sequence[int], budget: int) -> Warp:
    """What `generate(do_sample=True)` does to logits by the checkpoint's settings. Penalties count `request` too."""
    prompt = upload(request, network.device)[None]
    inputs = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}
    processors = prepare_generation(network, inputs, do_sample=True, max_new_tokens=budget)[1]

    def warp(replies: Sequence[Reply], logits: Tensor) -> Tensor:
        ids = np.full((len(replies), len(request) + max(len(reply.tokens) for reply in replies)), request[0])
        for row, reply in zip(ids, replies, strict=True):
            row[-len(request) - len(reply.tokens) :] = [*request, *reply.tokens]
        return processors(upload(ids, logits.device), logits)

    return warp
