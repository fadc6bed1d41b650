CREATE TABLE accounts (id int PRIMARY KEY, holder text NOT NULL, name text NOT NULL, iban text NOT NULL);
CREATE TABLE payments (
    id int PRIMARY KEY,
    account_id int NOT NULL REFERENCES accounts,
    day date NOT NULL,
    payee text NOT NULL,
    amount numeric(10, 2) NOT NULL
);
GRANT SELECT ON accounts, payments TO reader;

INSERT INTO accounts VALUES (1, 'alice', 'Everyday', 'XX00000000001234'), (2, 'bob', 'Savings', 'XX00000000005678');
INSERT INTO payments VALUES
    (1, 1, '2026-01-05', 'Grocer', 40), (2, 1, '2026-02-07', 'Grocer', 25), (3, 1, '2026-02-09', 'Cinema', 12),
    (4, 2, '2026-02-10', 'Jeweller', 900);
