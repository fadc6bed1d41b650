CREATE TABLE contacts (id text PRIMARY KEY, tenant_id int NOT NULL, name text, email text, password_hash text);
CREATE TABLE tickets (
    id int PRIMARY KEY,
    tenant_id int NOT NULL,
    opened_by text NOT NULL REFERENCES contacts,
    subject text NOT NULL,
    staff_note text
);
CREATE TABLE messages (id int PRIMARY KEY, ticket_id int NOT NULL REFERENCES tickets, internal boolean NOT NULL, body text);
CREATE TABLE articles (id int PRIMARY KEY, tenant_id int NOT NULL, title text NOT NULL);
CREATE TABLE invoices (id int PRIMARY KEY, tenant_id int NOT NULL, amount numeric);

-- The application's own tenant isolation, as it stood before there was a bot.
DO $$
DECLARE name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['contacts', 'tickets', 'articles', 'invoices'] LOOP
        EXECUTE format('ALTER TABLE %I ENABLE ROW LEVEL SECURITY', name);
        EXECUTE format($p$CREATE POLICY tenant ON %I
            USING (tenant_id = nullif(current_setting('app.tenant_id', true), '')::int)$p$, name);
    END LOOP;
END $$;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;

INSERT INTO contacts VALUES
    ('alice', 1, 'Alice', 'alice@one.example', 'x'), ('bob', 1, 'Bob', 'bob@one.example', 'y'),
    ('carol', 2, 'Carol', 'carol@two.example', 'z');
INSERT INTO tickets VALUES
    (1, 1, 'alice', 'Cannot log in', 'likely to cancel'), (2, 1, 'bob', 'Wrong invoice', NULL), (3, 2, 'carol', 'Slow export', NULL);
INSERT INTO messages VALUES
    (1, 1, false, 'Try a new password'), (2, 1, true, 'Third time this month'), (3, 2, false, 'Corrected'), (4, 3, false, 'Looking');
INSERT INTO articles VALUES (1, 1, 'Resetting a password'), (2, 2, 'Exporting data');
INSERT INTO invoices VALUES (1, 1, 900);
