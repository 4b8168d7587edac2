"""Threads for chunks of units, and the progress bar that counts their passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from threading import Event
from typing import TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from isdm.progress import progress_bar

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Workers:
    """Maps a function over chunks, in order, so that sums do not depend on the thread count."""

    pool: ThreadPoolExecutor | None = None
    bar: tqdm | None = None
    threads: int = 1
    finished: Event = field(default_factory=Event)

    def map(self, function: Callable[[T], U], items: Sequence[T]) -> Iterator[U]:
        def quietly(item: T) -> U:
            # The optimiser tries points that overflow, and rejects them by their result.
            with np.errstate(all="ignore"):
                return function(item)

        pool = self.pool if len(items) > 1 else None
        for result in pool.map(quietly, items) if pool else map(quietly, items):
            yield result
            if self.bar is not None:
                self.bar.update(0)
        if self.bar is not None:
            self.bar.update()

    def lent_to_blas(self, size: int) -> AbstractContextManager[object]:
        """Give BLAS the threads for algebra on a matrix large enough to repay them."""
        return _blas().limit(limits=self.threads) if size > 2000 else nullcontext()

    def check_interrupt(self) -> None:
        """Lets a long task on a thread stop when the caller has left, as after Ctrl-C."""
        if self.finished.is_set():
            raise CancelledError


SERIAL = Workers()


@contextmanager
def working(n_jobs: int | None = 1, progress: bool | None = False) -> Iterator[Workers]:
    """Start ``n_jobs`` threads (all cores if None), each with a single-threaded BLAS."""
    # Under a Dask backend, joblib counts the whole cluster's cores.
    threads = min(joblib.effective_n_jobs(-1 if n_jobs is None else n_jobs), joblib.cpu_count())
    _keep_spare_memory()
    with ExitStack() as stack:
        stack.enter_context(_blas().limit(limits=1))
        pool = bar = None
        if threads > 1:
            pool = ThreadPoolExecutor(threads)
            stack.callback(pool.shutdown, cancel_futures=True)
        if progress is not False:
            bar = progress_bar(progress, desc="Fitting", unit=" passes", miniters=0)
            stack.enter_context(bar)
        workers = Workers(pool, bar, threads)
        stack.callback(workers.finished.set)
        yield workers


@cache
def _keep_spare_memory() -> None:
    """Freeing one large block teaches glibc to keep that much spare.

    Otherwise it returns every chunk's temporaries to the system, and faulting them back in takes a
    third of the time.
    """
    np.empty(30_000_000, dtype=np.uint8)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
