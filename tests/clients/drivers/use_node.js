const assert = require("node:assert/strict");
const { Pool } = require("pg");
const Cursor = require("pg-cursor");

async function main() {
  const pool = new Pool({ connectionString: process.env.DSN });
  const query = { name: "order", text: "SELECT status, total, tags, details FROM orders WHERE id <= $1" };
  const results = await Promise.all(Array.from({ length: 30 }, () => pool.query(query, [2])));
  for (const { rows } of results) {
    assert.deepEqual(rows, [{ status: "paid", total: "10.50", tags: ["gift", "red"], details: { wrap: true } }]);
  }

  const client = await pool.connect();
  await assert.rejects(client.query("SELECT * FROM secret_staff WHERE id = $1", [1]), { code: "42501" });

  // A cursor loops on Execute and Flush, with no Sync.
  const cursor = client.query(new Cursor("SELECT id FROM events WHERE id > $1", [0]));
  const pages = [await cursor.read(100), await cursor.read(100), await cursor.read(100)];
  assert.deepEqual(pages.map((page) => page.length), [100, 100, 50]);
  await cursor.close();

  const script = await client.query("BEGIN; SELECT id FROM paid_orders; COMMIT");
  assert.deepEqual(script[1].rows, [{ id: 1 }]);

  const { rows } = await client.query("SELECT table_name, column_name FROM information_schema.columns");
  console.log(JSON.stringify(rows));
  client.release();
  await pool.end();
}

main();
