"""One task over many items: here, on local processes, or on a cluster through joblib's backend."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from time import perf_counter
from typing import Any, TypeVar

import joblib
import numpy as np

from isdm.arrays import Array
from isdm.engine.workers import working
from isdm.progress import progress_bar

T = TypeVar("T")
U = TypeVar("U")

STARTUP_SECONDS = 3.0
"""What processes must save to repay starting them."""

TRIAL_SECONDS = 0.5
"""How long a job runs here before its pace is trusted."""

BATCHES_PER_WORKER = 16


def run(
    task: Callable[[T], U],
    items: Sequence[T],
    label: str,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> list[U]:
    """``[task(item) for item in items]``, always with a single-threaded BLAS.

    With `n_jobs` None, any ``joblib.parallel_config`` decides. Failing that the job starts here,
    and moves to all cores if it proves long enough.
    """
    results = _results(task, items, n_jobs)
    return list(progress_bar(progress, iterable=results, desc=label, total=len(items)))


def _results(task: Callable[[T], U], items: Sequence[T], n_jobs: int | None) -> Iterator[U]:
    n_jobs = _configured_jobs() if n_jobs is None else n_jobs
    done, began = 0, perf_counter()
    if n_jobs in (None, 1):
        spared = 1 - 1 / joblib.cpu_count() if n_jobs is None else 0
        with _one_thread():
            for done, item in enumerate(items, 1):
                yield task(item)
                elapsed = perf_counter() - began
                saving = spared * (len(items) - done - 1) * elapsed / done
                if elapsed > TRIAL_SECONDS and saving > STARTUP_SECONDS:
                    break
    if done < len(items):
        yield from _spread(task, items[done:], n_jobs or -1)


def _configured_jobs() -> int | None:
    """What a ``parallel_config`` asks for. Naming Dask's backend asks for the whole cluster."""
    backend, n_jobs = joblib.parallel.get_active_backend()
    if n_jobs is None and not isinstance(backend, joblib.parallel.LokyBackend):
        return backend.default_n_jobs
    return n_jobs


@contextmanager
def _one_thread() -> Iterator[None]:
    """For BLAS, and for any fit or resampling inside a task."""
    with joblib.parallel_config(backend="sequential"), working():
        yield


def _spread(task: Callable[[T], U], items: Sequence[T], n_jobs: int) -> Iterator[U]:
    # joblib sends a large array once, where it would pickle any other object for each batch.
    wrapped = joblib.wrap_non_picklable_objects(task, keep_wrapper=False)
    payload = np.frombuffer(pickle.dumps(wrapped), np.uint8)
    size = -(-len(items) // (BATCHES_PER_WORKER * joblib.effective_n_jobs(n_jobs)))
    done, sent_at = 0, None
    while done < len(items):
        starts = range(done, len(items), size)
        calls = (joblib.delayed(_batch)(payload, items[k : k + size]) for k in starts)
        try:
            for results in joblib.Parallel(n_jobs, return_as="generator", batch_size=1)(calls):
                done += len(results)
                yield from results
        except CancelledError:
            # A lost Dask worker may have held the only copy of the data, so send it again.
            if sent_at == done:
                raise
            sent_at = done


def _batch(payload: Array, items: Sequence[Any]) -> list[Any]:
    task = pickle.loads(payload.data)
    with _one_thread():
        return list(map(task, items))
