import os
from decimal import Decimal

import psycopg2
import psycopg2.errors
import pytest

# Each stays idle in its transaction after a SELECT.
connections = [psycopg2.connect(os.environ["DSN"]) for _ in range(5)]
for _ in range(2):
    for connection in connections:
        cursor = connection.cursor()
        cursor.execute("SELECT status, total, tags, details FROM orders WHERE id IN %s", [(1, 2)])
        assert cursor.fetchall() == [("paid", Decimal("10.50"), ["gift", "red"], {"wrap": True})]

with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction):
    cursor.execute("DELETE FROM orders")
connection.rollback()

with connection, connection.cursor("paged") as paged:
    paged.itersize = 100
    paged.execute("SELECT id FROM events ORDER BY id")
    assert [row[0] for row in paged] == list(range(2, 501, 2))

connection.set_session(readonly=True, autocommit=True)
connection.reset()
cursor = connection.cursor()
cursor.execute("SELECT relname, attname FROM pg_class c JOIN pg_attribute a ON attrelid = c.oid")
print(cursor.fetchall())
