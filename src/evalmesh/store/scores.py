"""Reading a run's scores in columns, without its items."""

from evalmesh.results.scores import MetricColumn, ScoreTable
from evalmesh.store.database import Connection
from evalmesh.store.metrics import TASK, MetricNumbers

_DIGESTS = "position, key_digest, inputs_digest, question_digest, expected_digest, cluster_digest"


def score_table(connection: Connection, run: int, condition: str) -> ScoreTable:
    """The condition is on the items' positions."""
    within = f"run = {run} AND {condition}"
    rows = connection.execute(f"SELECT {_DIGESTS} FROM evalmesh_items WHERE {within} ORDER BY position")
    positions, keys, inputs, questions, expected, clusters = ([row[at] for row in rows] for at in range(6))
    table = ScoreTable(positions, keys, inputs, [], questions, expected, cluster_digests=clusters)
    for (evaluation, metric), number in MetricNumbers(connection, run).items():
        wanted = "status = 'error'" if metric == TASK else "status <> 'error' AND status <> 'skipped'"
        rows = connection.execute(
            f"SELECT position, value, status FROM evalmesh_outcomes WHERE {within} "
            f"AND metric = {number} AND source = '' AND {wanted} AND degraded = 0 ORDER BY position"
        )
        positions, values, statuses = ([row[index] for row in rows] for index in range(3))
        if metric == TASK:
            table.task_errors += positions
        elif rows:
            letters = "".join([status[0] for status in statuses])  # Faster here than in SQL.
            table.metrics.append(MetricColumn(evaluation, metric, positions, values, letters))
    return table
