"""Minimum-cost matching in a sparse bipartite graph, by shortest augmenting paths.

Each search visits only the rows that compete for the same columns. The solvers of `lap`, its sparse one
included, scan every column for each search, which is quadratic in a crowd.
"""

import heapq
import math
from collections import defaultdict

import numpy as np

from yolo3.arrays import Indices


def solve_assignment(rows: Indices, columns: Indices, costs: np.ndarray, unmatched_cost: float) -> Indices:
    """Return the indices of the edges of the cheapest matching.

    Edge i joins `rows[i]` and `columns[i]` at `costs[i]`. Each row without a match costs `unmatched_cost`.
    """
    matching = _Matching(rows.tolist(), columns.tolist(), costs.tolist(), unmatched_cost)
    for row in matching.edges_by_row:
        matching.add_row(row)
    return np.fromiter(matching.edge_by_column.values(), np.intp)


class _Matching:
    """An optimal matching of the rows added so far, with the dual price of each column."""

    def __init__(
        self, rows: list[int], columns: list[int], costs: list[float], unmatched_cost: float
    ) -> None:
        self._rows = rows
        self._columns = columns
        self._costs = costs
        self._unmatched_cost = unmatched_cost
        self._prices = [0.0] * (max(columns, default=-1) + 1)
        self._column_by_row: dict[int, int] = {}
        self.edge_by_column: dict[int, int] = {}
        self.edges_by_row: dict[int, list[int]] = defaultdict(list)
        for edge, row in enumerate(rows):
            self.edges_by_row[row].append(edge)

    def add_row(self, new_row: int) -> None:
        """Run Dijkstra's algorithm from `new_row` until a free column, or dropping a row, is cheapest."""
        cheapest_edge = min(self.edges_by_row[new_row], key=self._costs.__getitem__)
        column = self._columns[cheapest_edge]
        if column not in self.edge_by_column and self._costs[cheapest_edge] < self._unmatched_cost:
            # A free column has no price, so the search would end here. Most rows take this path.
            self.edge_by_column[column] = cheapest_edge
            self._column_by_row[new_row] = column
            return

        queue: list[tuple[float, int]] = []  # distance and edge
        visited: dict[int, tuple[float, int]] = {}  # the same, by column
        drop_distance = math.inf  # of the cheapest path that ends by leaving a row unmatched
        dropped_row = new_row
        row = new_row
        row_distance = 0.0
        while True:
            if row_distance + self._unmatched_cost < drop_distance:
                drop_distance = row_distance + self._unmatched_cost
                dropped_row = row
            for edge in self.edges_by_row[row]:
                distance = row_distance + self._costs[edge] + self._prices[self._columns[edge]]
                heapq.heappush(queue, (distance, edge))
            while queue and self._columns[queue[0][1]] in visited:
                heapq.heappop(queue)
            if not queue or queue[0][0] >= drop_distance:
                self._augment_path(self._column_by_row.pop(dropped_row, None), drop_distance, visited)
                return
            distance, edge = heapq.heappop(queue)
            column = self._columns[edge]
            visited[column] = distance, edge
            if column not in self.edge_by_column:
                self._augment_path(column, distance, visited)
                return
            matched_edge = self.edge_by_column[column]
            row = self._rows[matched_edge]
            row_distance = distance - self._costs[matched_edge] - self._prices[column]

    def _augment_path(
        self, column: int | None, path_distance: float, visited: dict[int, tuple[float, int]]
    ) -> None:
        """Raise the visited columns' prices, and flip the matches on the path that ends in `column`."""
        for visited_column, (distance, _) in visited.items():
            self._prices[visited_column] += path_distance - distance
        while column is not None:
            edge = visited[column][1]
            row = self._rows[edge]
            previous_column = self._column_by_row.get(row)
            self.edge_by_column[column] = edge
            self._column_by_row[row] = column
            column = previous_column
