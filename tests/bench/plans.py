"""Whether the rewritten SQL is planned as well as row security is, and as well as SQL with its literals."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import psycopg

from . import load
from .load import Effort, Side
from .report import header, judged, row
from .rig import Rig

TENANT = 3
OWN = 'rows = "tenant = {{end_user}}"'
SECURED = "tenant = (SELECT current_setting('app.end_user', true))"
NEAR = "embedding <-> '[0.1,0.9,0.4,0.3,0.7,0.5,0.2,0.6]'"
CUSTOMER_ORDERS = "customers c JOIN orders o ON o.customer_id = c.id"
ORDER_ITEMS = "orders o JOIN items i ON i.order_id = o.id"

QUERIES = {
    "Key lookup": "SELECT * FROM orders WHERE id = 503",
    "IN list": "SELECT id, total FROM orders WHERE id IN (3, 103, 203, 304, 405, 503)",
    "Key range": "SELECT id, total FROM orders WHERE id BETWEEN 1000 AND 9000",
    "Date range": "SELECT count(*) FROM orders WHERE placed >= '2025-01-02' AND placed < '2025-01-09'",
    "Join with LIKE": f"SELECT o.id FROM {CUSTOMER_ORDERS} WHERE c.id = 3 AND o.note LIKE 'a%'",
    "Join with numeric": f"SELECT o.id FROM {CUSTOMER_ORDERS} WHERE c.id = 3 AND o.total > 250.5",
    "Join filtered by ILIKE": f"SELECT count(*) FROM {CUSTOMER_ORDERS} WHERE c.name ILIKE '%ab%'",
    "Left join with jsonb": "SELECT c.id, count(o.id) FROM customers c LEFT JOIN orders o "
    "ON o.customer_id = c.id AND o.details ->> 'channel' = '2' WHERE c.id < 500 GROUP BY c.id",
    "EXISTS": "SELECT id FROM customers c WHERE id < 500 "
    "AND EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id AND o.note LIKE 'b%')",
    "NOT EXISTS": "SELECT id FROM customers c "
    "WHERE NOT EXISTS (SELECT FROM orders o WHERE o.customer_id = c.id AND o.total > 495)",
    "Scalar subquery": "SELECT id, (SELECT max(total) FROM orders o WHERE o.customer_id = c.id) "
    "FROM customers c WHERE id < 500",
    "Top 10": "SELECT id, placed FROM orders ORDER BY placed DESC LIMIT 10",
    "Top 10 with LIKE": "SELECT id FROM orders WHERE note LIKE '%a%' ORDER BY placed DESC LIMIT 10",
    "Top 3 by LATERAL": "SELECT c.id, o.id FROM customers c, LATERAL (SELECT id FROM orders "
    "WHERE customer_id = c.id ORDER BY total DESC, id LIMIT 3) o WHERE c.id < 1000",
    "`via` lookup": "SELECT * FROM items WHERE order_id = 503",
    "`via` join": f"SELECT p.name, i.quantity FROM {ORDER_ITEMS} JOIN products p ON p.id = i.product_id "
    "WHERE o.customer_id = 3",
    "`via` full scan": "SELECT sum(quantity) FROM items",
    "Grouping": "SELECT status, count(*), sum(total) FROM orders GROUP BY status HAVING sum(total) > 10",
    "Window": "SELECT id FROM (SELECT id, rank() OVER (PARTITION BY customer_id ORDER BY total) AS place "
    "FROM orders) ranked WHERE place = 1",
    "CTE and UNION": "WITH large AS (SELECT customer_id FROM orders WHERE total > 499) "
    "SELECT customer_id FROM large UNION SELECT id FROM customers WHERE region = 'region 1'",
    "Whole-table join": f"SELECT o.status, sum(i.quantity) FROM {ORDER_ITEMS} GROUP BY o.status",
    "Full scan": "SELECT kind, count(*) FROM documents WHERE id % 7 = 0 GROUP BY kind",
    "Vector search": f"SELECT id FROM documents ORDER BY {NEAR} LIMIT 5",
    "Vector search with a filter": f"SELECT id FROM documents WHERE kind = 1 ORDER BY {NEAR} LIMIT 2",
}

# End user 1 owns nine rows in ten, and one row in 10,000 has failed.
SKEWED = """
CREATE TABLE jobs AS
SELECT n AS id, CASE WHEN n % 10 > 0 THEN '1' ELSE (n / 10 % 1000 + 2)::text END AS tenant,
    CASE WHEN n % 10000 = 1 THEN 'failed' ELSE 'done' END AS state, CASE WHEN n % 1000 > 1 THEN 0 ELSE n END AS batch
FROM generate_series(1, :rows) n;
ALTER TABLE jobs ADD PRIMARY KEY (id);
CREATE INDEX ON jobs (tenant);
CREATE INDEX ON jobs (batch);
CREATE INDEX ON jobs (id) WHERE state = 'failed';
"""

# The query, then the end user and value that warm its shape up, then those that are timed.
SKEWED_QUERIES = {
    "Partial index": (
        "SELECT id FROM jobs WHERE state = {} ORDER BY id LIMIT 20",
        1,
        "'done'",
        1,
        "'failed'",
    ),
    "Rare value after a common one": ("SELECT count(*) FROM jobs WHERE batch = {}", 1, "0", 1, "1001"),
    "Common value after a rare one": (
        "SELECT id FROM jobs WHERE batch = {} ORDER BY id LIMIT 5",
        1,
        "1001",
        1,
        "0",
    ),
    "Small user after a large one": ("SELECT count(*) FROM jobs WHERE id > {}", 1, "0", 5, "0"),
    "Large user after a small one": (
        "SELECT id FROM jobs WHERE id > {} ORDER BY id LIMIT 10",
        5,
        "0",
        1,
        "0",
    ),
    "Narrow range after a wide one": ("SELECT count(*) FROM jobs WHERE id < {}", 1, "100000000", 1, "100"),
}


def answer(dsn: str, statements: list[str]) -> list[tuple[object, ...]]:
    with psycopg.connect(dsn) as client:
        return sorted([client.execute(statement.encode()) for statement in statements][-1].fetchall())


def milliseconds(rig: Rig, effort: Effort, ours: Side, theirs: Side, user: int) -> tuple[float, float]:
    """Each side's median latency, over as many runs as take about a fifth of the effort's time."""
    slowest = max(load.pgbench(rig, side, "-t3", user=user).p50_ms for side in (ours, theirs))
    runs = max(round(effort.seconds * 200 / slowest), 3)
    samples = load.compare(rig, {"ours": ours, "theirs": theirs}, effort.rounds, f"-t{runs}", user=user)
    return samples["ours"].p50_ms, samples["theirs"].p50_ms


def against_row_security(rig: Rig, effort: Effort) -> Iterator[str]:
    owned = ["customers", "orders", "documents"]
    secured = dict.fromkeys(owned, SECURED) | {"items": "EXISTS (SELECT FROM orders o WHERE o.id = order_id)"}
    schema = Path(__file__).with_suffix(".sql").read_text().replace(":rows", str(effort.rows))
    rig.create_database("plans", schema, load.row_security(secured))
    policy = load.policy(
        "plans", dict.fromkeys(owned, OWN) | {"items": 'via = "public.orders"', "products": ""}
    )
    ratios = []
    yield from header("Query", "rowgate, ms", "Row security, ms", "Ratio")
    with rig.rowgate("plans", policy) as rowgate, rig.pgbouncer("plans") as pgbouncer:
        our_dsn, their_dsn = rig.dsn(rowgate, "plans", rig.token(TENANT)), rig.dsn(pgbouncer, "plans_secured")
        for name, query in QUERIES.items():
            if answer(our_dsn, [query]) != answer(their_dsn, [f"SET LOCAL app.end_user = {TENANT}", query]):
                raise SystemExit(f"{name}: rowgate and row security give different rows")
            native = Side(pgbouncer, their_dsn, load.batched(load.guarded(query, "simple"), "simple"))
            ours, theirs = milliseconds(rig, effort, Side(rowgate, our_dsn, f"{query};"), native, TENANT)
            ratios.append(ours / theirs)
            yield row(name, f"{ours:.2f}", f"{theirs:.2f}", judged(f"{ratios[-1]:.2f}x", ratios[-1] <= 2))
    mean = statistics.geometric_mean(ratios)
    yield row("Geometric mean", "", "", judged(f"{mean:.2f}x", mean <= 1.2))


def on_skewed_data(rig: Rig, effort: Effort) -> Iterator[str]:
    rig.create_database("skew", SKEWED.replace(":rows", str(effort.rows)))
    yield from header("Case", "rowgate, ms", "With literals, ms", "Ratio")
    for name, (query, first_user, first_value, user, value) in SKEWED_QUERIES.items():
        with (
            rig.rowgate("skew", load.policy("skew", {"jobs": OWN})) as rowgate,
            rig.pgbouncer("skew") as pgbouncer,
        ):
            first = Side(rowgate, rig.dsn(rowgate, "skew", rig.token(first_user)), query.format(first_value))
            load.pgbench(rig, first, "-t10")
            then = Side(rowgate, rig.dsn(rowgate, "skew", rig.token(user)), query.format(value))
            by_hand = query.format(value).replace("WHERE", f"WHERE tenant = '{user}' AND")
            ours, theirs = milliseconds(
                rig, effort, then, Side(pgbouncer, rig.dsn(pgbouncer, "skew"), by_hand), user
            )
        yield row(name, f"{ours:.2f}", f"{theirs:.2f}", judged(f"{ours / theirs:.2f}x", ours / theirs <= 1.2))
