import os
from datetime import UTC, datetime
from decimal import Decimal

import psycopg
import pytest
from psycopg.types import TypeInfo
from psycopg.types.enum import EnumInfo
from psycopg_pool import ConnectionPool

DSN = os.environ["DSN"]
FIRST = (1, "alice", "paid", Decimal("10.50"), ["gift", "red"], {"wrap": True})
FIRST += (datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC),)

# Each stays in its transaction, and prepares the statement after five runs.
connections = [psycopg.connect(DSN) for _ in range(5)]
for _ in range(8):
    for connection in connections:
        assert connection.execute("SELECT * FROM orders WHERE id <= %s", [2]).fetchall() == [FIRST]
for connection in connections:
    connection.rollback()
    connection.close()

with psycopg.connect(DSN) as connection:
    assert connection.execute("SELECT tags, total FROM orders WHERE id = 1", binary=True).fetchall() == [
        (["gift", "red"], Decimal("10.50"))
    ]
    assert EnumInfo.fetch(connection, "order_status").labels == ["new", "paid", "shipped"]
    assert TypeInfo.fetch(connection, "secret_staff") is None

    with pytest.raises(psycopg.errors.InsufficientPrivilege), connection.transaction():
        connection.execute("SELECT * FROM secret_staff")

    with connection.cursor("paged") as cursor:
        cursor.execute("SELECT id FROM events WHERE day >= %s ORDER BY id", ["2025-01-01"])
        assert cursor.fetchmany(2) == [(2,), (4,)]
        assert len(list(cursor)) == 248

    with connection.pipeline():
        cursors = [connection.execute("SELECT count(*) FROM orders WHERE id = %s", [n]) for n in (1, 2, 3)]
    assert [cursor.fetchone() for cursor in cursors] == [(1,), (0,), (1,)]

    with connection.cursor().copy("COPY (SELECT id, total FROM paid_orders) TO STDOUT") as copy:
        assert list(copy.rows()) == [("1", "10.50")]

    connection.commit()
    # Sent over TLS, and fails unless the server ends that connection cleanly.
    connection.cancel_safe()
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    print(connection.execute("SELECT table_name, column_name FROM information_schema.columns").fetchall())

with ConnectionPool(DSN, check=ConnectionPool.check_connection) as pool:
    for _ in range(6):
        with pool.connection() as connection:
            assert connection.execute("SELECT name FROM customers").fetchall() == [("Alice",)]
