mod rig;

use bytes::BytesMut;
use fastrand::Rng;
use rowgate_policy::{Code, Lane, Refusal};

use crate::wire::frontend::{self, Arguments, Object};
use rig::Deployment;

fn query(sql: &str) -> BytesMut {
    let mut out = BytesMut::new();
    frontend::query(&mut out, sql);
    out
}

#[tokio::test]
async fn a_read_is_one_write_upstream_with_the_identity_out_of_the_text() {
    let mut rig = Deployment::new().await.connect(Lane::Read);
    for sql in ["SELECT id FROM log", "BEGIN; SET LOCAL rowgate.token = 't'; SELECT id FROM log; COMMIT"] {
        rig.writes = 0;
        assert!(rig.send(&query(sql)).contains("TDC"));
        assert_eq!(rig.writes, 1, "{sql}");
    }
    assert!(rig.server.executed.iter().all(|sql| !sql.contains("alice")));
}

#[tokio::test]
async fn housekeeping_needs_no_connection() {
    let mut rig = Deployment::new().await.connect(Lane::Read);
    assert_eq!(
        rig.send(&query("BEGIN; SET search_path = a; SAVEPOINT s; SHOW search_path; ROLLBACK TO s; COMMIT")),
        "CCCTDCCCZ"
    );
    assert_eq!(rig.writes, 0);
}

#[tokio::test]
async fn an_answer_that_cannot_be_recorded_is_withheld() {
    let deployment = Deployment::new().await;
    let mut rig = deployment.connect(Lane::Write);
    rig.audit = Err(Refusal::new(Code::new("audit_unavailable", "58030"), "the disk is full"));
    assert_eq!(rig.send(&query("SELECT id FROM log; SELECT id FROM log")), "TEZ");
    assert_eq!(rig.send(&query("INSERT INTO log VALUES (1)")), "EZ");
    assert!(!rig.server.committed_write);
    rig.audit = Ok(());
    assert_eq!(rig.send(&query("INSERT INTO log VALUES (1)")), "CZ");
    assert!(rig.server.committed_write);
}

const STATEMENTS: &[&str] = &[
    "SELECT id FROM log",
    "SELECT id FROM log",
    "SELECT id AS many FROM log",
    "SELECT current_timestamp",
    "INSERT INTO log VALUES (1)",
    "TABLE missing",
    "",
    "BEGIN",
    "BEGIN ISOLATION LEVEL SERIALIZABLE",
    "COMMIT",
    "ROLLBACK",
    "SAVEPOINT a",
    "RELEASE a",
    "ROLLBACK TO a",
    "DECLARE p CURSOR WITH HOLD FOR TABLE log",
    "FETCH p",
    "CLOSE ALL",
    "SET LOCAL rowgate.token = 't'",
    "SELECT set_config('jit', 'off', false), set_config('TimeZone', 'x', true)",
    "PREPARE s AS TABLE log",
    "EXECUTE s",
    "DISCARD ALL",
];

fn random_message(rng: &mut Rng, out: &mut BytesMut) {
    let (sql, other) = (rng.choice(STATEMENTS).unwrap(), rng.choice(STATEMENTS).unwrap());
    let (statement, portal) = (rng.choice(["", "", "s"]).unwrap(), rng.choice(["", "", "p"]).unwrap());
    let (object, name) = rng.choice([(Object::Statement, statement), (Object::Portal, portal)]).unwrap();
    let steps =
        rng.choice(["q", "Q", "pbeS", "pbeS", "pbe", "p", "b", "be", "e", "d", "c", "H", "S"]).unwrap();
    for step in steps.chars() {
        match step {
            'q' => frontend::query(out, sql),
            'Q' => frontend::query(out, &format!("{sql}; {other}")),
            'p' => frontend::parse(out, statement, sql, &[]),
            'b' => frontend::bind(out, portal, statement, Arguments::default(), &[""; 0]),
            'e' => frontend::execute(out, portal, rng.u32(..2)),
            'd' => frontend::describe(out, object, name),
            'c' => frontend::close(out, object, name),
            'H' => out.extend_from_slice(frontend::FLUSH),
            _ => out.extend_from_slice(frontend::SYNC),
        }
    }
}

/// The rig asserts that the machine always comes to rest, writes whole frames, gives back only idle
/// connections and commits only what is recorded. `ROWGATE_TEST_CASES` runs more than the usual number.
async fn survive(corrupts: bool) {
    let deployment = Deployment::new().await;
    for seed in 0..std::env::var("ROWGATE_TEST_CASES").map_or(1000, |cases| cases.parse().unwrap()) {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut rig = deployment.connect(if rng.bool() { Lane::Read } else { Lane::Write });
        rig.faults = Some(rng.fork());
        let mut bytes = BytesMut::new();
        (0..40).for_each(|_| random_message(&mut rng, &mut bytes));
        for _ in 0..if corrupts { 3 } else { 0 } {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
        }
        for part in bytes.chunks(rng.usize(1..300)) {
            rig.send(part);
        }
        if !corrupts {
            rig.faults = None;
            assert!(rig.send(frontend::SYNC).ends_with('Z'));
            assert!(rig.send(&query("ROLLBACK")).ends_with("CZ"));
            assert_eq!(rig.send(&query("SELECT id FROM log")), "TDCZ");
        }
    }
}

#[tokio::test]
async fn any_order_of_messages_and_faults_leaves_the_session_usable() {
    survive(false).await;
}

#[tokio::test]
async fn corrupt_bytes_never_panic() {
    survive(true).await;
}
