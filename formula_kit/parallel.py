"""Work spread over the cores, in order and in bounded memory."""

import gc
import itertools
import math
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

from formula_kit.errors import FormulaKitError

FORKS = sys.platform == "linux"
"""Whether there can be worker processes. One that isn't forked would run the user's script again."""
_function: Callable[[Any], Any]  # In a worker process.


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batched[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    return map(list, itertools.batched(items, size))


def even_batches[T](items: Iterable[T], workers: int, smallest: int, largest: int) -> Iterator[list[T]]:
    """Batches of up to `largest` items, and smaller ones where that gives every worker a share."""
    iterator = iter(items)
    head = list(islice(iterator, workers * largest))
    return batched(chain(head, iterator), max(smallest, math.ceil(len(head) / workers)))


def ordered_map[T, R](
    function: Callable[[T], R], items: Iterable[T], *, workers: int | None = None, processes: bool = False
) -> Iterator[R]:
    """Like `map`, on `workers` threads (all cores by default), reading only a little ahead of the consumer.

    Threads suit TeX and OpenCV, which release the interpreter. Pure Python needs `processes`, and then items and
    results that pickle; without `FORKS` it gets threads too. A single item or worker runs in the caller's thread.
    """
    workers = workers or core_count()
    iterator = iter(items)
    head = list(islice(iterator, 2))
    is_barred = processes and multiprocessing.current_process().daemon  # Such as a worker of PyTorch's DataLoader.
    if workers == 1 or len(head) < 2 or is_barred:
        yield from map(function, chain(head, iterator))
        return
    pool: Executor
    if processes and FORKS:
        context = multiprocessing.get_context("fork")
        pool, function = ProcessPoolExecutor(workers, context, _start_worker, (function,)), _call
    else:
        pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for item in chain(head, iterator):
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        raise FormulaKitError("a worker process was killed, perhaps for want of memory; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _call(item: Any) -> Any:
    return _function(item)


def _start_worker(function: Callable[[Any], Any]) -> None:
    """Leave Ctrl-C to the parent, and end when it does. A killed parent's workers would otherwise wait for ever."""
    global _function
    _function = function

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    gc.freeze()  # A forked worker must not free its parent's CUDA tensors.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
