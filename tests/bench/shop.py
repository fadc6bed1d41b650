"""The shop that the lookups run on: 1,000 end users with 100 orders each."""

from . import load
from .rig import Rig

USERS = 1000

SCHEMA = f"""
CREATE TABLE customers (ref text PRIMARY KEY, name text NOT NULL);
CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL, price numeric NOT NULL);
CREATE TABLE orders (
    id int PRIMARY KEY, customer_ref text NOT NULL, product_id int NOT NULL, status text NOT NULL, total numeric
);
CREATE TABLE tokens (id int PRIMARY KEY, token text);
INSERT INTO customers SELECT n, 'Customer ' || n FROM generate_series(0, {USERS - 1}) n;
INSERT INTO products SELECT n, 'Product ' || n, n % 90 + 0.5 FROM generate_series(0, 996) n;
INSERT INTO orders SELECT n, n % {USERS}, n % 997, 'paid', n % 500 + 0.25 FROM generate_series(0, {USERS * 100 - 1}) n;
CREATE INDEX ON orders (customer_ref);
"""

OWNERS = {"customers": "ref", "orders": "customer_ref"}
RULES = {table: f'rows = "{column} = {{{{end_user}}}}"' for table, column in OWNERS.items()}
POLICY = load.policy("shop", RULES | {"products": "", "tokens": ""})

PICK_ORDER = f"\\set id :user + {USERS} * random(0, 99)\n"
QUERIES = {
    "lookup": "SELECT id, status, total FROM orders WHERE id = :id",
    "join": "SELECT o.id, o.total, c.name, p.name FROM orders o JOIN customers c ON c.ref = o.customer_ref "
    "JOIN products p ON p.id = o.product_id WHERE o.id = :id",
}
# With `\gset`, pgbench fails unless exactly one row comes back.
CHECKED_LOOKUP = f"{PICK_ORDER}{QUERIES['lookup']} \\gset\n"


def create(rig: Rig, more: str = "") -> None:
    tokens = ", ".join(f"({user}, '{rig.token(user)}')" for user in range(USERS))
    secured = {table: f"{column} = current_setting('app.end_user', true)" for table, column in OWNERS.items()}
    rig.create_database(
        "shop", f"{SCHEMA} INSERT INTO tokens VALUES {tokens}; {more}", load.row_security(secured)
    )
