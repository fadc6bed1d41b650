//! Limits give errors, never silent cuts, and leave the connection usable.

use super::*;

#[tokio::test]
async fn a_result_over_the_row_limit_is_an_error_however_it_is_fetched() {
    let proxy = serve("").await;
    let mut client = proxy.login("small").raw().await;
    for (count, is_over) in [(3, false), (4, true)] {
        let select = format!("SELECT id FROM items LIMIT {count}");
        let paged = [
            raw::parse("", &select, &[]),
            raw::bind("", "", &[]),
            raw::execute("", 2),
            raw::execute("", 2),
            raw::sync(),
        ];
        let mut ways = vec![paged.concat(), raw::query(&select)];
        ways.push(raw::query(&format!("DECLARE c CURSOR FOR {select}; FETCH 2 FROM c; FETCH 2 FROM c")));
        ways.extend(
            ["", "(FORMAT csv, HEADER)", "(FORMAT binary)"]
                .map(|how| raw::query(&format!("COPY ({select}) TO STDOUT {how}"))),
        );
        for way in ways {
            let frames = client.exchange(&[way]).await;
            assert_eq!(raw::tags(&frames).ends_with("EZ"), is_over, "{frames:?}");
            assert!(raw::rows(&frames).len() <= 3);
            if is_over {
                failure(&frames).assert("54000", "row_limit");
            }
        }
    }
}

#[tokio::test]
async fn a_runaway_result_is_stopped_upstream() {
    let proxy = serve("").await;
    let client = proxy.login("small").connect().await;
    client.run("BEGIN; DECLARE c CURSOR FOR TABLE items; SAVEPOINT a").await;
    client.refusal("SELECT generate_series(1, 2000000000)").await.assert("54000", "row_limit");
    assert_eq!(client.rows("ROLLBACK TO a; FETCH 1 FROM c").await, ["1|item 1"]);
}

#[tokio::test]
async fn a_client_that_never_reads_costs_neither_memory_nor_the_pool() {
    let proxy = serve("").await;
    let resident = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", proxy.pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    };
    let (mut deaf, other) = (proxy.login("hasty").raw().await, proxy.login("bot").connect().await);
    other.run("SELECT 1").await;
    let before = resident();
    deaf.send(&[raw::query("SELECT repeat('x', 10000), generate_series(1, 1000000)")]).await;
    deaf.until('D').await;
    assert_eq!(other.value("SELECT 1").await, "1");
    assert_eq!(other.value("SELECT repeat('x', 40000000)").await.len(), 40_000_000);
    assert!(resident() - before < 20_000, "it grew by {} kB", resident() - before);
    failure(&deaf.until('Z').await).assert("54000", "time_limit");
}

#[tokio::test]
async fn a_bad_message_is_an_error_and_a_bad_frame_is_the_end() {
    let proxy = serve("").await;
    let login = proxy.login("bot");
    let mut client = login.raw().await;
    for (messages, sqlstate) in [
        (vec![raw::message('Q', b"SELECT '\xff'\0")], "22021"),
        (vec![raw::message('Q', b"SELECT 1\0; DROP TABLE items\0")], "08P01"),
        (vec![raw::message('Q', b"SELECT 1")], "08P01"),
        (vec![raw::message('B', b"\0\0\0\0\0\x01\x7f\xff\xff\xff"), raw::sync()], "08P01"),
        (vec![raw::message('D', b"X\0"), run("SELECT 1"), raw::sync()], "08P01"),
        (vec![raw::message('S', b"x")], "08P01"),
        (vec![raw::message('F', &[0, 0, 8, 30, 0, 0, 0, 0, 0, 0])], "42501"),
    ] {
        let frames = client.exchange(&messages).await;
        assert_eq!((&*raw::tags(&frames), &*failure(&frames).sqlstate), ("EZ", sqlstate), "{frames:?}");
    }
    assert_eq!(raw::rows(&ask(&mut client, "SELECT 1").await), ["1"]);

    for (frame, code) in [
        (b"Q\xff\xff\xff\xff", "protocol"),
        (b"Q\0\0\0\x03", "protocol"),
        (b"Q\x7f\xff\xff\xff", "message_too_large"),
        (b"?\0\0\0\x04", "protocol"),
    ] {
        let mut client = login.raw().await;
        client.send(&[frame.to_vec()]).await;
        assert_eq!(client.next().await.unwrap().failure().code(), code);
        assert!(client.next().await.is_none());
    }
}

#[tokio::test]
async fn statements_and_portals_are_capped() {
    let proxy = serve("").await;
    let mut client = proxy.login("bot").raw().await;
    let mut messages: Vec<_> = (0..=10_000).map(|name| raw::parse(&name.to_string(), "", &[])).collect();
    messages.push(raw::sync());
    let frames = client.exchange(&messages).await;
    assert_eq!(frames.len(), 10_002);
    failure(&frames).assert("54000", "too_many_statements");

    let mut messages: Vec<_> = (0..=1000).map(|name| raw::bind(&name.to_string(), "0", &[])).collect();
    messages.push(raw::sync());
    let frames = client.exchange(&messages).await;
    assert_eq!(frames.len(), 1002);
    failure(&frames).assert("54000", "too_many_portals");
}
