"""The primal-dual hybrid gradient method for an LP, with reflection and Halpern's anchor."""

from rubick_opt.solver.kernels.compiling import entry_point
from rubick_opt.solver.kernels.records import Records


@entry_point
def iterate(columns: Records, rows: Records, coefficients: Records, iterations: int) -> None:
    """Go on from each column's `amount` and each row's `dual`, and leave the better ones there."""
    for column in columns:
        column.anchor = column.point = column.amount
    for row in rows:
        row.anchor = row.point = row.dual
    for done in range(iterations):
        weight = (done + 1) / (done + 2)
        for column in columns:
            slope = column.value
            for at in range(column.first, column.end):
                slope -= coefficients[at].amount * rows[coefficients[at].row].point
            column.amount = min(max(column.point + column.step * slope, column.lower), column.upper)
            reflected = 2 * column.amount - column.point
            for at in range(column.first, column.end if reflected else column.first):
                rows[coefficients[at].row].activity += coefficients[at].amount * reflected
            column.point = weight * reflected + (1 - weight) * column.anchor
        for row in rows:
            row.dual = max(row.point + row.step * (row.activity - row.upper), row.least_dual)
            row.point = weight * (2 * row.dual - row.point) + (1 - weight) * row.anchor
            row.activity = 0.0
