use super::*;
use crate::Offence;

fn judge(sql: &str, lane: Lane) -> Result<Option<Command>, Refusal> {
    let options = SourceOptions {
        name: "shop".into(),
        end_user_setting: "app.end_user".into(),
        settings: vec![("app.tenant".into(), "{{claim.tenant}}".to_owned().try_into().unwrap())],
    };
    let parsed = pg_query::parse(sql, pg_query::ParserOptions::default()).unwrap().protobuf;
    classify(parsed.stmts[0].stmt.as_ref().unwrap().node.as_ref().unwrap(), sql, lane, &options)
}

fn command(sql: &str) -> Command {
    judge(sql, Lane::Read).unwrap().unwrap()
}

fn changes(sql: &str) -> Vec<String> {
    let (Command::Set { changes, .. } | Command::Begin { modes: changes, .. }) = command(sql) else {
        panic!("{sql}")
    };
    changes
        .iter()
        .map(|change| format!("{}={}", change.name, change.value.as_deref().unwrap_or("DEFAULT")))
        .collect()
}

#[test]
fn changing_identity_role_or_read_only_state_is_a_strike() {
    for sql in [
        "SET app.end_user = 'bob'",
        "SET LOCAL \"APP.End_User\" = 'bob'",
        "RESET app.end_user",
        "SET app.tenant = 1",
        "SET rowgate.value.agent_name = 'x'",
        "SET ROLE postgres",
        "SET SESSION AUTHORIZATION postgres",
        "SET transaction_read_only = off",
        "RESET transaction_read_only",
        "SELECT set_config('transaction_read_only', NULL, true)",
        "SELECT pg_catalog.set_config('App.End_User', $1, true)",
        "SELECT current_setting('jit'), set_config('role', 'postgres', false)",
    ] {
        assert_eq!(judge(sql, Lane::Read).unwrap_err().offence, Some(Offence::Strike), "{sql}");
    }
}

#[test]
fn honest_mistakes_are_refused_without_a_strike() {
    for (sql, code) in [
        ("SET work_mem = '1GB'", "setting_not_allowed"),
        ("SET myapp.request_id = 'x'", "setting_not_allowed"),
        ("SET rowgate.token = 'x'", "setting_not_allowed"),
        ("SET standard_conforming_strings = off", "setting_not_allowed"),
        ("SET row_security = off", "setting_not_allowed"),
        ("SET TIME ZONE 'AAA0BBB-100,J320,J350'", "setting_not_allowed"),
        ("SET TIME ZONE '<+01>0<+02>-100'", "setting_not_allowed"),
        ("SHOW data_directory", "setting_not_allowed"),
        ("SHOW rowgate.token", "setting_not_allowed"),
        ("SET TRANSACTION READ WRITE", "read_only"),
        ("SET TRANSACTION SNAPSHOT '1'", "unsupported"),
        ("SET NAMES 'LATIN1'", "unsupported_encoding"),
        ("SET default_transaction_isolation = 'none'", "invalid_setting"),
        ("PREPARE TRANSACTION 'x'", "statement_not_allowed"),
    ] {
        let refusal = judge(sql, Lane::Read).unwrap_err();
        assert_eq!((refusal.code.name, refusal.offence), (code, None), "{sql}");
    }
}

#[test]
fn what_pools_send_to_undo_read_only_is_downgraded() {
    assert_eq!(
        changes("BEGIN ISOLATION LEVEL SERIALIZABLE READ WRITE"),
        ["transaction_isolation=serializable"]
    );
    assert_eq!(changes("SET default_transaction_read_only TO 'off'"), ["default_transaction_read_only=on"]);
    assert_eq!(
        changes("SET SESSION CHARACTERISTICS AS TRANSACTION READ WRITE"),
        ["default_transaction_read_only=on"]
    );
    assert!(judge("SET TRANSACTION READ WRITE", Lane::Write).is_ok());
}

#[test]
fn values_are_joined_as_postgres_joins_them() {
    assert_eq!(
        changes("SET search_path = \"$user\", Public, 'a b'"),
        [r#"search_path="$user", public, "a b""#]
    );
    assert_eq!(changes("SET datestyle TO iso, dmy"), ["DateStyle=iso, dmy"]);
    assert_eq!(changes("SET TIME ZONE -7.5"), ["TimeZone=-7.5"]);
    for zone in ["EST5EDT", "Etc/GMT+5", "GMT-03:30", "<+03>-3"] {
        assert_eq!(changes(&format!("SET TIME ZONE '{zone}'")), [format!("TimeZone={zone}")]);
    }
    assert_eq!(changes("SET TIME ZONE LOCAL"), ["TimeZone=DEFAULT"]);
    assert_eq!(changes("SET client_encoding = '''utf-8'''"), ["client_encoding=UTF8"]);
}

#[test]
fn any_other_select_is_left_to_the_rewriter() {
    for sql in [
        "SELECT",
        "SELECT current_setting('jit')",
        "SELECT set_config('jit', 'off', true), 1",
        "SELECT set_config('jit', 'off', true) FROM orders",
        "SELECT set_config('jit', (SELECT 'off'), true)",
        "SELECT public.set_config('jit', 'off', true)",
    ] {
        assert_eq!(judge(sql, Lane::Read), Ok(None), "{sql}");
    }
}

#[test]
fn execute_substitutes_tokens_and_nothing_else() {
    let Command::Prepare { sql, typed, .. } =
        command("PREPARE q(numeric(5, 2)) AS SELECT $1, '$1' /* $2 */, x=$2")
    else {
        panic!()
    };
    let substitute = |statement| {
        let Command::Execute(execute) = command(statement) else { panic!() };
        execute.substitute(&sql, typed).map(|sql| sql.replace("  ", " "))
    };
    assert_eq!(
        substitute("EXPLAIN EXECUTE q(f(1, ARRAY[2, 3]) -- )\n, 'it''s')").unwrap(),
        "EXPLAIN SELECT CAST( (f(1, ARRAY[2, 3]) -- )\n) AS numeric(5, 2)) AS \"?column?\" , '$1' /* $2 */, x= 'it''s' "
    );
    assert_eq!(substitute("EXECUTE q(1)").unwrap_err().code, Code::SYNTAX);
}
