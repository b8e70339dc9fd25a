"""The sparse assignment solver, against exhaustive search."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolo3.tracking.assignment import solve_assignment

UNMATCHED_COST = 8


def find_min_cost(costs):
    """Return the cost of the best matching in a matrix whose missing edges are infinite."""

    @functools.cache
    def search(row, free_columns):
        if row == len(costs):
            return 0
        matched = (costs[row, column] + search(row + 1, free_columns - {column}) for column in free_columns)
        return min([UNMATCHED_COST + search(row + 1, free_columns), *matched])

    return search(0, frozenset(range(costs.shape[1])))


@given(st.integers(0, 10_000), st.integers(0, 8), st.integers(0, 8), st.sampled_from([0.3, 0.7, 1]))
def test_matching_is_valid_and_optimal(seed, row_count, column_count, density):
    rng = np.random.default_rng(seed)
    costs = rng.uniform(-6, 10, (row_count, column_count)).round(seed % 3)  # Rounding makes ties.
    costs[rng.random(costs.shape) > density] = np.inf
    rows, columns = np.isfinite(costs).nonzero()
    edges = solve_assignment(rows, columns, costs[rows, columns], UNMATCHED_COST)
    assert len(set(rows[edges])) == len(set(columns[edges])) == len(edges)
    total_cost = costs[rows[edges], columns[edges]].sum() + UNMATCHED_COST * (row_count - len(edges))
    assert total_cost == pytest.approx(find_min_cost(costs))
