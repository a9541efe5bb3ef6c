"""A pass's batches in their order, prepared ahead of the step that needs them."""

import resource
import shutil
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import cv2
import numpy as np
import torch
from PIL import Image

from formula_kit.model import cpu
from formula_kit.model.hardware import host_memory
from formula_kit.model.model import WIDE_IMAGE, Model
from formula_kit.parallel import FORKS, ordered_map
from formula_kit.train.batches import MicroBatch, micro_batches
from formula_kit.train.draws import Draws, Example
from formula_kit.train.job import Job, derive_seed
from formula_kit.train.settings import Pass

Batch = list[MicroBatch]

# Prepared pixels are large: 250 MB for a batch of 16 images of 13 tiles.
_BATCHES_AHEAD, _COLLATING_THREADS = 2, 3
_HOST_SHARE, _SHARED_MEMORY_SHARE = 0.15, 0.7  # For the windows that worker processes have prepared.
_FEWEST_PROCESSES = 3  # A guess: the two ways have not been timed on a GPU.


def batches(model: Model, job: Job, settings: Pass, budget: int, first_step: int = 0) -> Generator[Batch, None, None]:
    """This process's share of each step's batch, from `first_step` on. They don't depend on what prepares them."""
    seed, size = derive_seed(job.seed, settings.name), settings.batch_size
    total, window = settings.sample_count(len(job.samples)), size * settings.sort_window
    threads, draws = cpu.loader_threads(job.device, job.cluster.size), Draws(model, job, settings)
    collate = partial(micro_batches, model, job, budget=budget)

    def regroup(start: int, workers: int = threads or 1) -> list[list[Example]]:
        positions = range(start, min(start + window, total))
        shares = [
            positions[first : first + size][job.cluster.rank :: job.cluster.size]
            for first in range(0, len(positions), size)
        ]
        examples = iter(sorted(ordered_map(draws.example, chain(*shares), workers=workers), key=lambda e: e.length))
        groups = [list(islice(examples, len(share))) for share in shares]
        return [groups[index] for index in np.random.default_rng([seed, start, 1]).permutation(len(groups))]

    def on_threads() -> Generator[Batch, None, None]:
        groups = islice(chain.from_iterable(map(regroup, starts)), skipped_steps, None)
        yield from ordered_map(collate, groups, workers=min(threads, _COLLATING_THREADS) or 1)

    def prepare_window(start: int) -> list[Batch]:
        return [list(map(_without_images, collate(examples))) for examples in regroup(start, 1)]

    def in_processes(workers: int) -> Generator[Batch, None, None]:
        with _ready_to_fork():
            whole = ordered_map(prepare_window, starts, workers=workers, processes=True)
            yield from islice(chain.from_iterable(whole), skipped_steps, None)

    skipped_windows, skipped_steps = divmod(first_step, settings.sort_window)
    starts = range(skipped_windows * window, total, window)
    processes = min(threads - 1, len(starts), _windows_that_fit(model, job, window)) if threads and FORKS else 0
    with closing(in_processes(processes) if processes >= _FEWEST_PROCESSES else on_threads()) as prepared:
        staged = ([part.staged(job.device) for part in batch] for batch in prepared)
        yield from _ahead(staged) if threads else staged


def _windows_that_fit(model: Model, job: Job, window: int) -> int:
    """How many worker processes can each hold a window in shared memory, beside the two windows that wait.

    Threads share the interpreter with the loop that launches a GPU's kernels. That matters most with small tiles,
    whose steps are short. Windows of large tiles seldom fit.
    """
    sample = sum(value.nbytes for value in model.encode([Image.new("RGB", WIDE_IMAGE)]).values())
    shared = shutil.disk_usage("/dev/shm").free  # Docker gives 64 MB.
    return int(min(_HOST_SHARE * host_memory(), _SHARED_MEMORY_SHARE * shared) // (window * sample)) - 2


def _without_images(part: MicroBatch) -> MicroBatch:
    """Tensors travel in shared memory, but images would clog a pipe."""
    return replace(part, examples=[replace(example, image=Image.new("L", (1, 1))) for example in part.examples])


@contextmanager
def _ready_to_fork() -> Iterator[None]:
    """A forked process has none of its parent's threads, and would wait for those of a library's pool for ever.

    Each shared tensor holds a file open, and the waiting windows can have more than the usual limit of 1,024.
    """
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    of_opencv, of_torch = cv2.getNumThreads(), torch.get_num_threads()
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(of_opencv)
        torch.set_num_threads(of_torch)


def _ahead(items: Iterator[Batch]) -> Iterator[Batch]:
    """Run an iterator on another thread, a few items ahead of its consumer."""
    pool = ThreadPoolExecutor(1)
    try:
        pending = deque(pool.submit(next, items, None) for _ in range(_BATCHES_AHEAD))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
