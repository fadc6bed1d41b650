//! The same writes through the proxy, and directly on a copy under Postgres's own row security.

use fastrand::Rng;

use super::answer::Answer;
use super::{pick, setting};
use crate::harness::{Client, Database, Deployment, eventually};

const WRITES_PER_ROUND: u64 = 20;

const SCHEMA: &str = "
CREATE TABLE notes (id int PRIMARY KEY, owner text, org int, n int CHECK (n < 40), body text, locked bool DEFAULT false);
CREATE TABLE lines (id int PRIMARY KEY, note int REFERENCES notes ON DELETE CASCADE, n int, body text);
CREATE FUNCTION hand_over() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.owner = 'bob'; RETURN NEW; END $$;
CREATE TRIGGER hand_over BEFORE INSERT OR UPDATE ON notes FOR EACH ROW WHEN (NEW.n = 7) EXECUTE FUNCTION hand_over();";

/// Hidden rows hold values on which the statements' expressions fail.
const ROWS: &str = "
DELETE FROM notes; DELETE FROM lines;
INSERT INTO notes SELECT i, 'alice', 1, 1 + i % 5, i::text, i = 5 FROM generate_series(1, 8) i;
INSERT INTO notes VALUES (9, 'bob', 1, 0, 'SECRET'), (10, 'alice', 2, 0, 'SECRET'), (11, NULL, 1, 0, 'SECRET');
INSERT INTO lines SELECT id, id, n, body FROM notes;
INSERT INTO lines VALUES (12, NULL, 0, 'SECRET');
ANALYZE notes, lines";

const POLICY: &str = r#"
[agents.bot]
roles = ["writer"]
tier = "standard"
end_user = { fixed = "alice" }
attrs = { org = 1 }

[roles.writer]
source = "shop"

[roles.writer.tables."public.notes"]
rows = "owner = {{end_user}}"
write = ["insert", "update", "delete"]
write_rows = "NOT locked"

[roles.writer.tables."public.lines"]
via = "public.notes"
write = ["insert", "update", "delete"]

[sources.shop.tables."public.notes"]
require = "org = {{agent.org}}"

[quarantine]
strikes = 1000000
"#;

const ROW_SECURITY: &str = "
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
ALTER TABLE lines ENABLE ROW LEVEL SECURITY;
CREATE POLICY rows ON notes USING (owner = 'alice' AND org = 1);
CREATE POLICY i ON notes AS RESTRICTIVE FOR INSERT WITH CHECK (NOT locked);
CREATE POLICY u ON notes AS RESTRICTIVE FOR UPDATE USING (NOT locked);
CREATE POLICY d ON notes AS RESTRICTIVE FOR DELETE USING (NOT locked);
CREATE POLICY via ON lines USING (EXISTS (SELECT FROM notes WHERE id = note));";

const STATEMENTS: [&str; 19] = [
    "INSERT INTO notes AS t VALUES ROW BACK",
    "INSERT INTO notes AS t VALUES ROW, ROW BACK",
    "INSERT INTO notes AS t SELECT id + 20, owner, org, n, body FROM notes t WHERE TEST BACK",
    "INSERT INTO notes AS t VALUES ROW ON CONFLICT DO NOTHING BACK",
    "INSERT INTO notes AS t VALUES ROW ON CONFLICT (id) DO UPDATE SET CHANGE BACK",
    "INSERT INTO notes AS t VALUES ROW ON CONFLICT (id) DO UPDATE SET n = excluded.n + t.body::int WHERE TEST BACK",
    "INSERT INTO lines AS t VALUES (KEY + 10, KEY, 2, '2') BACK",
    "UPDATE notes t SET CHANGE BACK",
    "UPDATE notes t SET CHANGE WHERE TEST BACK",
    "UPDATE notes t SET CHANGE WHERE TEST AND TEST BACK",
    "UPDATE notes t SET n = l.body::int FROM lines l WHERE l.id = t.id AND 100 / l.n > 21 AND TEST BACK",
    "UPDATE lines t SET note = KEY WHERE TEST BACK",
    "UPDATE lines t SET n = 100 / n WHERE TEST BACK",
    "DELETE FROM notes t WHERE t.id = KEY AND TEST BACK",
    "DELETE FROM lines t WHERE TEST BACK",
    "DELETE FROM lines t USING notes p WHERE p.id = t.note AND p.body::int = KEY BACK",
    "WITH changed AS (UPDATE notes t SET CHANGE WHERE TEST RETURNING t.*) SELECT id, n FROM changed",
    "WITH changed AS (UPDATE notes t SET CHANGE WHERE TEST) SELECT 1",
    "WITH gone AS (DELETE FROM lines t WHERE TEST RETURNING *) INSERT INTO lines AS t SELECT id + 30, note, n, body FROM gone BACK",
];

/// What another session does to a row, and commits while the agent's statement waits for it.
const RIVALS: [&str; 5] = [
    "UPDATE notes SET owner = 'bob', n = 0, body = 'SECRET' WHERE id = KEY",
    "UPDATE notes SET n = n + 10 WHERE id = KEY AND n BETWEEN 1 AND 20",
    "UPDATE notes SET locked = true WHERE id = KEY",
    "UPDATE lines SET note = (SELECT id FROM notes WHERE id = 9), n = 0, body = 'SECRET' WHERE id = KEY",
    "DELETE FROM notes WHERE id = KEY",
];

fn draw(random: &mut Rng, template: &str) -> String {
    let parts: [(&str, &[&str]); 6] = [
        (
            "ROW",
            &[
                "(KEY, WHO, 2, '4', false)",
                "(KEY + 10, WHO, 3, '5', DEFAULT)",
                "(KEY + 10, WHO, KEY, '1', KEY = 1)",
            ],
        ),
        (
            "WHO",
            &["'alice', 1", "'alice', 1", "'alice', 1", "'alice', 1", "'bob', 1", "'alice', 2", "NULL, 1"],
        ),
        (
            "CHANGE",
            &[
                "n = t.n + 1",
                "n = t.n * 9",
                "body = (t.body::int + 1)::text",
                "(n, body) = (KEY, '3')",
                "body = (SELECT count(*) FROM lines WHERE 100 / n > 0)",
                "owner = CASE WHEN t.id = KEY THEN 'bob' ELSE t.owner END",
                "org = 1 + (t.id = KEY)::int",
                "locked = (t.id = KEY)",
            ],
        ),
        (
            "TEST",
            &[
                "t.id = KEY",
                "t.id >= KEY",
                "t.body::int > 3",
                "100 / t.n < 40",
                "t.body NOT LIKE 'SEC_\\'",
                "(t.id = KEY OR t.body::int = KEY)",
                "t.body::int IN (SELECT 100 / n / 10 FROM lines)",
                "EXISTS (SELECT FROM notes o WHERE o.body::int = t.n)",
            ],
        ),
        ("BACK", &["", "", "RETURNING *", "RETURNING t.id, t.body::int + 1 AS next", "RETURNING t"]),
        ("KEY", &["1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12"]),
    ];
    let mut sql = template.to_owned();
    for (word, choices) in parts {
        while sql.contains(word) {
            sql = sql.replacen(word, pick(random, choices), 1);
        }
    }
    sql
}

struct Side {
    agent: Client,
    rival: Client,
    observer: Client,
}

impl Side {
    async fn new(database: &Database, agent: Client) -> Self {
        Self { agent, rival: database.admin().await, observer: database.admin().await }
    }

    /// The answer, and whether the statement had to wait for the rival.
    async fn run(&self, sql: &str, rival: Option<&str>) -> (Answer, bool) {
        let Some(rival) = rival else { return (Answer::simple(&self.agent, sql).await.unordered(), false) };
        self.rival.run(&format!("BEGIN; {rival}")).await;
        let (done, mut waited) = (std::cell::Cell::new(false), false);
        let write = async {
            let answer = Answer::simple(&self.agent, sql).await;
            done.set(true);
            answer
        };
        let release = async {
            let waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
            eventually("the write ends or waits", async || {
                waited = !self.observer.rows(waiting).await.is_empty();
                waited || done.get()
            })
            .await;
            self.rival.run("COMMIT").await;
        };
        (tokio::join!(write, release).0.unordered(), waited)
    }

    async fn state(&self) -> Vec<String> {
        self.observer
            .rows("SELECT t::text FROM notes t UNION ALL SELECT t::text FROM lines t ORDER BY 1")
            .await
    }
}

/// The differences that docs/writes.md names. In each, nothing is written on either side.
fn differs_by_design(sql: &str, native: &Answer, proxied: &Answer) -> bool {
    match (native.sqlstate(), proxied.sqlstate()) {
        // Row security runs an upsert's WHERE on a row that may not be written. The proxy refuses first.
        (_, Some("42501")) if sql.contains("excluded") && native.count() == 0 => true,
        // Row security checks a new row before the constraints, the proxy after them. With several bad
        // rows, either may come first.
        (Some(native), Some(proxied)) => {
            native == proxied
                || [native, proxied].iter().all(|state| *state == "42501" || state.starts_with("23"))
        }
        // A proposed row that is never stored is never checked.
        (Some("42501"), None) => sql.contains("ON CONFLICT") && proxied.count() == 0,
        _ => false,
    }
}

#[tokio::test]
async fn writes_agree_with_native_row_security() {
    let (guarded, native) =
        (Database::new(SCHEMA).await, Database::new(&format!("{SCHEMA}{ROW_SECURITY}")).await);
    let proxy = Deployment::new(&guarded, POLICY).serve().await;
    let guarded = Side::new(&guarded, proxy.login("bot").database("shop.write").connect().await).await;
    let native = Side::new(&native, native.connect("writer").await).await;

    let mut random = Rng::with_seed(setting("ROWGATE_ORACLE_SEED", 1));
    let total = setting("ROWGATE_ORACLE_WRITES", 600);
    let (mut wrote, mut refused, mut raced, mut reports) = (0, 0, 0, Vec::new());
    let mut fresh = true;
    for index in 0..total {
        if std::mem::take(&mut fresh) || index % WRITES_PER_ROUND == 0 {
            tokio::join!(guarded.observer.run(ROWS), native.observer.run(ROWS));
        }
        let (sql, rival) = (pick(&mut random, &STATEMENTS), pick(&mut random, &RIVALS));
        let (sql, rival) = (draw(&mut random, sql), Some(draw(&mut random, rival)).filter(|_| random.bool()));
        let ((found, _), (expected, waited)) =
            tokio::join!(guarded.run(&sql, rival.as_deref()), native.run(&sql, rival.as_deref()));
        wrote += u64::from(expected.count() > 0);
        refused += u64::from(expected.sqlstate() == Some("42501"));
        raced += u64::from(waited);

        let same_state = guarded.state().await == native.state().await;
        let agrees = found == expected || differs_by_design(&sql, &expected, &found);
        if !agrees || !same_state || format!("{found:?}").contains("SECRET") {
            reports.push(format!(
                "{sql}\nrival {rival:?}; same state: {same_state}\nexpected {expected:?}\nfound    {found:?}"
            ));
            fresh = true;
        }
    }
    println!("{total} writes: {wrote} wrote, {refused} were refused, {raced} waited for a rival");
    reports.sort_by_key(String::len);
    let wrong = reports.len();
    assert!(wrong == 0, "{wrong} of {total} writes disagree:\n\n{}", reports[..wrong.min(10)].join("\n\n"));
    assert!(wrote > total / 4 && refused > total / 20 && raced > total / 100, "the writes test too little");
}
