"""A fluid model of Gavel's max-min fairness (Narayanan et al., OSDI 2020, section 4.1).

It knows every speed, shares time in slivers of any length, and never leaves a GPU idle for a gang.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linprog

Array = NDArray[np.float64]


def completion_times_s(submit_s: Array, gpus: Array, run_s: Array, supply: Array) -> Array:
    """`run_s` is by job and kind, and infinite where the job cannot run."""
    left, end_s = np.ones(len(gpus)), np.full(len(gpus), np.inf)
    now_s = submit_s.min()
    while np.isinf(end_s).any():
        next_s = submit_s[submit_s > now_s].min(initial=np.inf)
        if (active := np.flatnonzero((submit_s <= now_s) & np.isinf(end_s))).size:
            rates = _rates(1 / run_s[active], gpus[active], supply)
            next_s = min(next_s, now_s + (left[active] / rates).min())
            left[active] -= rates * (next_s - now_s)
            end_s[active[left[active] < 1e-9]] = next_s
        now_s = next_s
    return end_s - submit_s


def _rates(speeds: Array, gpus: Array, supply: Array) -> Array:
    """Of work done. The least scaled throughput is raised first, and then their sum."""
    jobs, kinds = speeds.shape
    worth = (speeds * (gpus / (speeds @ (supply / supply.sum())))[:, None]).ravel()
    by_job = sparse.kron(sparse.eye(jobs), np.ones((1, kinds)))
    by_kind = sparse.kron(gpus[None, :], sparse.eye(kinds))
    rows = sparse.bmat(
        [[by_job, None], [by_kind, None], [-by_job.multiply(worth), np.ones((jobs, 1))]]
    )
    limits = np.concatenate([np.ones(jobs), supply, np.zeros(jobs)])
    # The last variable is the least throughput.
    gains = np.append(worth, 1000 * supply.sum())
    shares = linprog(-gains, A_ub=rows, b_ub=limits).x[:-1].reshape(jobs, kinds)
    return np.asarray((shares * speeds).sum(axis=1))
