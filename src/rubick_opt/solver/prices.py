"""Find the prices with the lowest bound, by stabilised cutting planes (Dantzig-Wolfe over blocks of jobs)."""

import numpy as np

from rubick_opt.objectives.offers import Floats, Ints
from rubick_opt.solver.clock import Clock
from rubick_opt.solver.highs import Entries, Program, joined
from rubick_opt.solver.relaxation import Quote, Relaxation

_BLOCKS = 16  # more of them take fewer rounds, each with a larger master
_TOLERANCE = 1e-4
_MAX_ROUNDS = 100
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def find_prices(relaxation: Relaxation, start: Quote, feasible: Ints, clock: Clock) -> tuple[Quote, Ints]:
    """Return the best quote, and a choice that nearly fills the rows even where jobs tie at those prices."""
    problem, rows = relaxation.problem, len(relaxation.capacity)
    # No block straddles tenants, so that each tenant's price is learnt apart from the others.
    slices = max(1, _BLOCKS // len(problem.limit))
    _, block = np.unique(problem.tenant * slices + problem.cohort % slices, return_inverse=True)
    blocks = int(block.max()) + 1
    master = Program(np.r_[np.full(rows, -np.inf), np.ones(blocks)], np.r_[relaxation.capacity, np.ones(blocks)])
    proposals: list[Ints] = []

    def propose(choice: Ints) -> None:
        entries = relaxation.entries(choice)
        usage = np.bincount(block[entries.column] * rows + entries.row, entries.coefficient, blocks * rows)
        at, each = np.flatnonzero(usage), np.arange(blocks)
        columns = joined(Entries(*np.divmod(at, max(rows, 1)), usage[at]), Entries(each, rows + each, np.ones(blocks)))
        master.add_columns(np.bincount(block, relaxation.goal.value[choice]), np.inf, columns)
        proposals.append(choice)

    propose(feasible)
    best = latest = start
    mix = np.ones(blocks)
    for _ in range(_MAX_ROUNDS):
        propose(latest.best_options()[problem.cohort])
        vertex = master.solve_lp(primal=True)
        if vertex is None:
            break
        mix = vertex.columns
        if best.bound - vertex.objective <= _TOLERANCE * best.bound or clock.is_up():
            break
        # The master's own prices swing wildly, so stay halfway to the best so far.
        latest = relaxation.quote((best.prices + vertex.duals[:rows]) / 2)
        if latest.bound < best.bound:
            best = latest
    return best, _draw(proposals, mix.reshape(-1, blocks), block)


def _draw(proposals: list[Ints], mix: Floats, block: Ints) -> Ints:
    """Each job follows one proposal, spread evenly in the shares that the master gave them."""
    used = np.flatnonzero(mix.any(axis=1))
    phase = np.arange(len(block)) * _GOLDEN_RATIO % 1
    turn = np.minimum((mix[used].cumsum(axis=0)[:, block] <= phase).sum(axis=0), len(used) - 1)
    drawn: Ints = np.array([proposals[i] for i in used])[turn, np.arange(len(block))]
    return drawn
