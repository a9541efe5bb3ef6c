"""The log-probabilities of groups of answers, computing what a group shares only once.

A group's answers have the same image and request, and mostly the same beginning. So a group is a tree of tokens, which
goes through the network as one row with a mask.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from formula_kit.model.attention import aligned
from formula_kit.model.hardware import to_device
from formula_kit.model.parts import projector
from formula_kit.model.precision import autocast
from formula_kit.rl.grpo.selection import Prompt
from formula_kit.rl.grpo.settings import Grpo
from formula_kit.train.batches import positions_of, split_by_tokens
from formula_kit.train.forward import embed, hidden_states, image_features, log_probabilities
from formula_kit.train.memory import MemoryPlan

Answer = tuple[int, ...]


class _Tree:
    """A request's tokens, then a node for each distinct beginning of an answer, depth first."""

    def __init__(self, prompt: Prompt) -> None:
        self.prompt, self.tokens = prompt, list(prompt.input_ids)
        self.positions = list(range(len(self.tokens)))
        self.subtree_ends: dict[int, int] = {}
        """For each node after the request, the first later one that doesn't continue it."""
        self.edges: dict[tuple[int, int], int] = {}
        """Numbers each pair of a node and a token that an answer has next."""
        self.paths: dict[Answer, list[int]] = {}
        """Each answer's edges."""
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, answer: Answer) -> None:
        """Answers must come in sorted order, which keeps each subtree in one stretch."""
        nodes = [len(self.prompt.input_ids) - 1]
        for token in answer[:-1]:
            if (nodes[-1], token) not in self._children:
                self._children[nodes[-1], token] = len(self.tokens)
                self.tokens.append(token)
                self.positions.append(self.positions[nodes[-1]] + 1)
            nodes.append(self._children[nodes[-1], token])
        self.subtree_ends |= dict.fromkeys(nodes[1:], len(self.tokens))
        self.paths[answer] = [self.edges.setdefault(edge, len(self.edges)) for edge in zip(nodes, answer, strict=True)]


def _trees(prompt: Prompt, answers: Iterable[Answer], budget: int) -> Iterator[_Tree]:
    """One tree, or several where that might pass the budget."""
    tree = _Tree(prompt)
    for answer in sorted(set(answers)):
        if tree.paths and len(tree) + len(answer) > budget:
            yield tree
            tree = _Tree(prompt)
        tree.add(answer)
    yield tree


def score_answers(
    network: Any, answers: Sequence[tuple[Prompt, Answer]], settings: Grpo, plan: MemoryPlan, dtype: torch.dtype
) -> Tensor:
    """(log-probabilities, entropies) × answers × tokens, padded with 0. The answers may come in any order.

    The backward pass holds one micro-batch's activations at a time: it computes all but the last one's again.
    """
    groups: dict[int, tuple[Prompt, list[Answer]]] = {}
    for prompt, answer in answers:
        groups.setdefault(prompt.example.position, (prompt, []))[1].append(answer)
    trees = sorted(
        chain.from_iterable(_trees(*groups[key], plan.micro_batch_tokens) for key in sorted(groups)), key=len
    )
    batches = list(split_by_tokens(trees, len, plan.micro_batch_tokens, network.device))
    largest = max(batches, key=lambda batch: len(batch) * len(batch[-1]))
    plan.note(len(largest) * len(largest[-1]), sum(len(tree.paths) for tree in largest), training=True)

    score = partial(_score_edges, network, settings, dtype)
    scores = [checkpoint(score, batch, use_reentrant=False, preserve_rng_state=False) for batch in batches[:-1]]
    scores.append(score(batches[-1]))
    paths: dict[tuple[int, Answer], Tensor] = {}
    edges = 0
    for tree in trees:
        paths |= {
            (tree.prompt.example.position, answer): torch.tensor(path) + edges for answer, path in tree.paths.items()
        }
        edges += len(tree.edges)
    rows = [paths[prompt.example.position, answer] for prompt, answer in answers]
    index = to_device(torch.nn.utils.rnn.pad_sequence(rows, True, edges), network.device)
    padded = torch.nn.functional.pad(torch.cat(scores, 1), (0, 1))
    return padded.index_select(1, index.flatten()).unflatten(1, index.shape)


def _score_edges(network: Any, settings: Grpo, dtype: torch.dtype, trees: Sequence[_Tree]) -> Tensor:
    """(log-probabilities, entropies) × the edges of each tree in turn."""
    device, width = network.device, aligned(max(map(len, trees)))
    # Padding is on the right, where no real token sees it. Every token continues those of its request.
    layout = np.zeros((3, len(trees), width), np.int64)
    for row, tree in enumerate(trees):
        ends = [tree.subtree_ends.get(node, width) for node in range(len(tree))]
        layout[:, row, : len(tree)] = tree.tokens, tree.positions, ends
    image_positions = to_device(positions_of((layout[0] == network.config.image_token_id) & (layout[2] > 0)), device)
    edges = [(row * width + node, token) for row, tree in enumerate(trees) for node, token in tree.edges]
    input_ids, positions, subtree_ends = to_device(torch.from_numpy(layout), device)
    nodes, targets = to_device(torch.tensor(edges), device).T

    columns = torch.arange(width, device=device)
    queries = columns[min(len(tree.prompt.input_ids) for tree in trees) - 1 :, None]
    seen = (columns <= queries) & (queries < subtree_ends[:, None, None])  # rows × 1 × queries × tokens
    mask = torch.full_like(seen, -torch.inf, dtype=dtype).masked_fill_(seen, 0)
    del seen
    with autocast(device, dtype):
        projected = _projected(network, [tree.prompt for tree in trees], "vision" in settings.parts)
        embeddings = embed(network, input_ids, image_positions, projected)
        hidden = hidden_states(network, embeddings, attention_mask=mask, position_ids=positions)
        return log_probabilities(network, hidden.index_select(0, nodes), targets, settings.temperature, entropy=True)


def _projected(network: Any, prompts: Sequence[Prompt], trains_vision: bool) -> Tensor:
    if not trains_vision:
        return projector(network)(torch.cat([prompt.unprojected for prompt in prompts]))
    pictures = {
        name: torch.cat([to_device(prompt.pictures[name], network.device) for prompt in prompts])
        for name in prompts[0].pictures
    }
    return image_features(network, pictures).projected
