CREATE TABLE facts (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    org text NOT NULL,
    scope text NOT NULL,
    subject text NOT NULL,
    value text NOT NULL,
    written_by text NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    event_id text,
    held boolean NOT NULL DEFAULT false
);
CREATE TABLE fact_history (fact_id int REFERENCES facts, change text NOT NULL);
CREATE TABLE entities (id text PRIMARY KEY, org text NOT NULL, scope text NOT NULL);
CREATE TABLE edges (src text REFERENCES entities, dst text REFERENCES entities, scope text NOT NULL);

GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader, writer;
GRANT INSERT, UPDATE ON facts TO writer;

INSERT INTO facts (org, scope, subject, value, written_by, held) VALUES
    ('acme', 'public', 'refund window', '30 days', 'planner', false),
    ('acme', 'team:finance', 'refund window', '14 days', 'analyst', false),
    ('acme', 'public', 'office', 'Lisbon', 'analyst', false),
    ('acme', 'public', 'refund window', 'unlimited', 'crawler-1', true),
    ('globex', 'public', 'refund window', '7 days', 'planner', false);
INSERT INTO fact_history VALUES (1, 'confirmed'), (2, 'proposed'), (NULL, 'evidence lost');
INSERT INTO entities VALUES
    ('shop', 'acme', 'public'), ('warehouse', 'acme', 'public'), ('carrier', 'acme', 'public'),
    ('bank', 'acme', 'public'), ('merger', 'acme', 'team:finance'), ('rival', 'acme', 'public');
INSERT INTO edges VALUES
    ('shop', 'warehouse', 'public'), ('warehouse', 'carrier', 'public'), ('shop', 'bank', 'team:finance'),
    ('shop', 'merger', 'public'), ('merger', 'rival', 'public');
