import asyncio
import io
import os
from decimal import Decimal

import asyncpg
import pytest


async def main():
    async with asyncpg.create_pool(os.environ["DSN"]) as pool:
        # The enum and its array make the driver read the catalog.
        query = "SELECT status, total, tags, details FROM orders WHERE status = ANY($1::order_status[])"
        for rows in await asyncio.gather(*(pool.fetch(query, ["paid"]) for _ in range(30))):
            assert [tuple(row) for row in rows] == [
                ("paid", Decimal("10.50"), ["gift", "red"], '{"wrap": true}')
            ]

        async with pool.acquire() as connection:
            statement = await connection.prepare("SELECT * FROM orders WHERE id = $1")
            print([attribute.name for attribute in statement.get_attributes()])
            assert [await statement.fetchval(n) for n in (1, 2, 3)] == [1, None, 3]

            async with connection.transaction(isolation="serializable", readonly=True):
                cursor = await connection.cursor("SELECT id FROM events ORDER BY id")
                await cursor.forward(10)
                assert [row["id"] for row in await cursor.fetch(2)] == [22, 24]
                with pytest.raises(asyncpg.InsufficientPrivilegeError):
                    async with connection.transaction():
                        await connection.fetch("SELECT * FROM secret_staff")
                assert await connection.fetchval("SELECT count(*) FROM paid_orders") == 1

            copied = io.BytesIO()
            await connection.copy_from_table("orders", columns=["id"], output=copied)
            assert copied.getvalue() == b"1\n3\n"

            # A timeout makes the driver cancel.
            with pytest.raises(TimeoutError):
                await connection.fetch(
                    "SELECT count(*) FROM events a, events b, events c, events d", timeout=0.2
                )
            print(await connection.fetch("SELECT schemaname, tablename FROM pg_tables"))


asyncio.run(main())
