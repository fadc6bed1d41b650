CREATE TABLE orders (id int PRIMARY KEY, customer_ref text NOT NULL, total numeric NOT NULL, internal_note text);
INSERT INTO orders VALUES (1, 'alice', 63.50, 'waived the fee'), (2, 'bob', 39.00, NULL), (3, 'alice', 12.50, NULL);

\set password `cat /secrets/reader`
CREATE ROLE reader LOGIN PASSWORD :'password';
GRANT SELECT ON orders TO reader;
