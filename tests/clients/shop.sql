-- Every name that the agent must not learn contains "secret".
CREATE TYPE order_status AS ENUM ('new', 'paid', 'shipped');

CREATE TABLE secret_staff (id int PRIMARY KEY, secret_salary numeric);
COMMENT ON TABLE secret_staff IS 'secret comment on a table';

CREATE TABLE customers (ref text PRIMARY KEY, name text NOT NULL, email text, secret_score int CHECK (secret_score > 0));

CREATE TABLE orders (
    id serial PRIMARY KEY,
    customer_ref text NOT NULL REFERENCES customers,
    secret_note text DEFAULT 'secret default',
    status order_status NOT NULL DEFAULT 'new',
    total numeric(10, 2) CHECK (total >= 0),
    tags text[],
    details jsonb,
    placed timestamptz,
    secret_clerk int REFERENCES secret_staff
);
CREATE INDEX orders_by_customer ON orders (customer_ref);
CREATE INDEX orders_by_secret_note ON orders (customer_ref, secret_note);
CREATE INDEX orders_partial ON orders (status) WHERE secret_clerk IS NULL;
COMMENT ON TABLE orders IS 'One row for each order';
COMMENT ON COLUMN orders.total IS 'With tax';
COMMENT ON COLUMN orders.secret_note IS 'secret comment on a column';

CREATE TABLE secret_refunds (order_id int REFERENCES orders);

CREATE TABLE events (id int, customer_ref text, day date) PARTITION BY RANGE (day);
CREATE TABLE events_2025 PARTITION OF events FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
CREATE TABLE events_2026 PARTITION OF events FOR VALUES FROM ('2026-01-01') TO ('2027-01-01');

CREATE VIEW paid_orders AS SELECT id, customer_ref, total FROM orders WHERE status = 'paid' AND secret_note <> '';
CREATE VIEW secret_report AS SELECT * FROM secret_staff;

CREATE SCHEMA secret_vault;
CREATE TABLE secret_vault.secret_keys (id serial, secret_value text);

CREATE TABLE notes (id serial PRIMARY KEY, customer_ref text NOT NULL, body text, secret_flag bool DEFAULT false);

INSERT INTO customers VALUES ('alice', 'Alice', 'alice@example.com', 1), ('bob', 'Bob', 'bob@example.com', 2);
INSERT INTO orders (customer_ref, status, total, tags, details, placed) VALUES
    ('alice', 'paid', 10.50, '{gift,red}', '{"wrap": true}', '2026-01-02 03:04:05+00'),
    ('bob', 'paid', 20.00, '{}', '{}', '2026-01-03 00:00:00+00'),
    ('alice', 'new', 30.25, NULL, NULL, '2026-01-04 00:00:00+00');
INSERT INTO events SELECT n, (ARRAY['alice', 'bob'])[n % 2 + 1], date '2025-12-01' + n % 60 FROM generate_series(1, 500) n;
