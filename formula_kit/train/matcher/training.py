"""A matcher's pass: read the samples once with the frozen model, fit the matcher to that, and calibrate it."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from formula_kit.errors import FormulaKitError
from formula_kit.files import atomic
from formula_kit.latex import tokenize
from formula_kit.match.matcher import Matcher, new_network
from formula_kit.match.network import MatcherNetwork, pair_scores
from formula_kit.model.model import Model
from formula_kit.model.precision import autocast
from formula_kit.parallel import batched
from formula_kit.progress import progress
from formula_kit.train.job import Job, derive_seed, refuse_divergence
from formula_kit.train.matcher.cases import OWN_ANSWER, Case, gather_cases
from formula_kit.train.matcher.losses import matcher_losses
from formula_kit.train.matcher.settings import Matching
from formula_kit.train.state import new_optimizers, set_rate

MAX_PARAMETERS = 20_000_000
"""Of the model, whose hidden states are kept: 130 kB a sample for `nano`, and 7 MB for InternVL3.5-1B."""
LEAST_SAMPLES = 20
CALIBRATION_SHARE = 0.06
_KNOWN_SHARE = 0.001  # Of the labels. A rarer command is mostly misread, so its labels would all be doubted.
_UNLIKE_SHARE = 0.01  # Of right labels, which each of the two tests of resemblance refuses.


class Verdict(NamedTuple):
    score: float
    is_right: bool
    weight: float


def check_model(model: Model, settings: Matching) -> None:
    if model.network.config.model_type != "internvl" or model.network.num_parameters() > MAX_PARAMETERS:
        raise FormulaKitError(
            f"the pass {settings.name} trains a matcher, which needs an InternVL of at most {MAX_PARAMETERS:,} "
            "parameters, such as nano"
        )


def matcher_pass(job: Job, settings: Matching) -> None:
    """Write the source model with a new matcher to `job.destination`. Only the leading process works."""

    def work() -> None:
        if len(job.samples) < LEAST_SAMPLES:
            raise FormulaKitError(f"the pass {settings.name} needs at least {LEAST_SAMPLES} samples")
        model = job.load()
        job.scratch.mkdir(parents=True, exist_ok=True)
        matcher = fit_matcher(model, gather_cases(model, job, settings), job, settings)
        with atomic(job.destination) as scratch:
            model.save(scratch)
            matcher.save(scratch)

    job.cluster.once(work)


def fit_matcher(model: Model, cases: Sequence[Case], job: Job, settings: Matching) -> Matcher:
    """The last few cases are kept for calibration."""
    kept = max(2, round(CALIBRATION_SHARE * len(cases)))
    seed, learnt, steps = derive_seed(job.seed, settings.name), cases[:-kept], settings.step_count(len(cases))
    torch.manual_seed(seed)
    network = new_network(model.network, cross_attention=settings.cross_attention).to(job.device)
    weights = list(network.parameters())
    optimizers = new_optimizers(weights, [network.words.weight, network.fault.weight], settings, job.dtype)
    order = chain.from_iterable(np.random.default_rng([seed, epoch]).permutation(len(learnt)) for epoch in count())
    dtype = torch.bfloat16 if job.dtype == torch.bfloat16 else torch.float32  # float16 would need a loss scale.
    job.log.rewind(settings.name, 0)
    with progress(f"Training {settings.name}", steps, unit="step") as bar:
        for step, numbers in enumerate(islice(batched(order, max(2, settings.batch_size)), steps)):
            with autocast(job.device, dtype):
                losses = matcher_losses(network, [learnt[int(number)] for number in numbers], settings)
            loss = torch.stack(list(losses.values())).sum()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(weights, settings.max_grad_norm)
            figures = {name: value.item() for name, value in {"loss": loss, **losses, "grad_norm": norm}.items()}
            refuse_divergence(job, settings.name, step + 1, *figures.values())
            rate = settings.rate_at(step, steps)
            set_rate(optimizers, rate)
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            job.log.add(settings.name, step + 1, **figures, learning_rate=rate)
            bar.update()
    _calibrate(network.eval(), cases[-kept:])
    counts = Counter(token for case in learnt for token in set(tokenize(case.candidates[0].latex)))
    return Matcher(
        model, network, frozenset(token for token, seen in counts.items() if seen >= _KNOWN_SHARE * len(learnt))
    )


@torch.no_grad()
def measure(network: MatcherNetwork, cases: Sequence[Case]) -> tuple[torch.Tensor, torch.Tensor]:
    """Every candidate's score, and each image's similarity to its label."""
    scores, similarities = [], []
    for some in batched(cases, 64):
        images = network.encode_images([case.reading.features for case in some])
        labels = network.encode_formulas([case.reading.formulas[0].tokens for case in some])
        scores.append(pair_scores(network.faults(images, [case.reading.formulas for case in some])))
        similarities.append((network.image_pooling(images) * network.formula_pooling(labels)).sum(1))
    return torch.cat(scores).cpu(), torch.cat(similarities).cpu()


def _calibrate(network: MatcherNetwork, cases: Sequence[Case]) -> None:
    scores, similarities = measure(network, cases)
    labels, answers = list[Verdict](), list[Verdict]()
    for case, own in zip(cases, scores.split([len(case.candidates) for case in cases]), strict=True):
        scored = list(zip(own.tolist(), case.candidates, strict=True))
        misses = [value for value, candidate in scored if candidate.kind != OWN_ANSWER and not candidate.is_right]
        if beams := [number for number, candidate in enumerate(case.candidates) if candidate.kind == OWN_ANSWER]:
            merits = {number: scored[number][0] + case.reading.formulas[number].log_likelihood for number in beams}
            value, chosen = scored[max(merits, key=merits.__getitem__)]  # As `predict` chooses.
            answers.append(Verdict(value, chosen.is_right, 1))
            misses += [scored[number][0] for number in beams if not case.candidates[number].is_right][:1]
        labels += [Verdict(scored[0][0], True, 1), *(Verdict(value, False, 1 / len(misses)) for value in misses)]
    network.calibration.copy_(torch.stack([_platt(labels), _platt(answers)], 1))
    network.least_similarity.copy_(similarities.quantile(_UNLIKE_SHARE))
    entropies = torch.tensor([case.reading.formulas[0].entropy for case in cases])
    network.most_entropy.copy_(entropies.quantile(1 - _UNLIKE_SHARE))


def _platt(verdicts: Sequence[Verdict]) -> torch.Tensor:
    """The slope and intercept of a logistic regression. A weak pull toward no change serves small sets."""
    scores, targets, weights = torch.tensor(verdicts, dtype=torch.float32).reshape(-1, 3).unbind(1)
    unchanged = torch.tensor([1.0, 0.0])
    line = unchanged.clone().requires_grad_()
    solver = torch.optim.LBFGS([line], line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        solver.zero_grad()
        logits = line[0] * scores + line[1]
        total = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
        total = total + (line - unchanged).square().sum()
        total.backward()
        return total

    solver.step(loss)
    return line.detach()
