-- 100 tenants, so that a tenant's share is large enough for plans to matter. :rows is filled in by plans.py.
CREATE EXTENSION vector;
SELECT setseed(0.5);

CREATE TABLE products AS
SELECT n AS id, 'product ' || md5(n::text) AS name, n % 20 AS category, n % 90 + 0.5 AS price
FROM generate_series(0, 996) n;

CREATE TABLE customers AS
SELECT n AS id, (n % 100)::text AS tenant, 'customer ' || md5(n::text) AS name, 'region ' || n % 7 AS region
FROM generate_series(0, :rows / 100 - 1) n;

CREATE TABLE orders AS
SELECT n AS id, (n % 100)::text AS tenant, n % (:rows / 100) AS customer_id,
    (ARRAY['new', 'paid', 'shipped'])[n % 3 + 1] AS status, round((random() * 500)::numeric, 2) AS total,
    timestamptz '2025-01-01' + n * interval '30 s' AS placed, md5(n::text) AS note,
    jsonb_build_object('channel', n % 7) AS details
FROM generate_series(0, :rows - 1) n;

CREATE TABLE items AS
SELECT n AS id, n AS order_id, n % 997 AS product_id, n % 9 + 1 AS quantity FROM generate_series(0, :rows - 1) n;

-- Four tenants: an approximate index finds few rows of one that holds a hundredth.
CREATE TABLE documents AS
SELECT n AS id, (n % 4)::text AS tenant, n % 3 AS kind,
    ARRAY[random(), random(), random(), random(), random(), random(), random(), random()]::vector(8) AS embedding
FROM generate_series(0, :rows - 1) n;

ALTER TABLE products ADD PRIMARY KEY (id);
ALTER TABLE customers ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id), ADD FOREIGN KEY (customer_id) REFERENCES customers;
ALTER TABLE items ADD PRIMARY KEY (id), ADD FOREIGN KEY (order_id) REFERENCES orders;
CREATE INDEX ON customers (tenant);
CREATE INDEX ON orders (tenant, placed);
CREATE INDEX ON orders (customer_id);
CREATE INDEX ON items (order_id);
CREATE INDEX ON documents USING hnsw (embedding vector_l2_ops) WITH (m = 8, ef_construction = 16);
