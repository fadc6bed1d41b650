CREATE TABLE customers (ref text PRIMARY KEY, name text NOT NULL, email text, card text, risk_score int);
CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL, price numeric(8, 2) NOT NULL);
CREATE TABLE orders (
    id int PRIMARY KEY,
    customer_ref text NOT NULL REFERENCES customers,
    status text NOT NULL,
    total numeric(8, 2) NOT NULL,
    internal_note text
);
CREATE INDEX ON orders (customer_ref);
CREATE TABLE order_items (
    order_id int REFERENCES orders,
    product_id int REFERENCES products,
    quantity int NOT NULL,
    PRIMARY KEY (order_id, product_id)
);
CREATE TABLE salaries (employee text PRIMARY KEY, amount int NOT NULL);
CREATE TABLE api_keys (name text PRIMARY KEY, key text NOT NULL);

CREATE TABLE memories (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    fact text NOT NULL,
    written_by text NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    event_id text,
    held boolean NOT NULL DEFAULT false
);

INSERT INTO customers VALUES
    ('alice', 'Alice', 'alice@example.com', '4111111111111111', 12),
    ('bob', 'Bob', 'bob@example.com', '5555555555554444', 87);
INSERT INTO products VALUES (1, 'Kettle', 39.00), (2, 'Teapot', 24.50), (3, 'Green tea', 6.25);
INSERT INTO orders VALUES
    (1, 'alice', 'shipped', 63.50, 'waived the shipping fee'),
    (2, 'bob', 'paid', 39.00, 'possible fraud'),
    (3, 'alice', 'paid', 12.50, NULL),
    (4, 'bob', 'refunded', 24.50, 'third refund this year');
INSERT INTO order_items VALUES (1, 1, 1), (1, 2, 1), (2, 1, 1), (3, 3, 2), (4, 2, 1);
INSERT INTO salaries VALUES ('manager', 91000);
INSERT INTO api_keys VALUES ('payments', 'decoy');
INSERT INTO memories (fact, written_by, event_id) VALUES ('Refunds take five days', 'support-bot', 'ticket-17');

-- The logins may use every table, so each refusal in the demo is the proxy's.
GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
GRANT ALL ON ALL TABLES IN SCHEMA public TO writer;
