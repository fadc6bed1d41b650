//! `rowgate console`, in a real browser.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::browser::Browser;
use super::*;

const HOSTILE: &str = "<img src=x onerror=window.pwned=1><script>window.pwned=1</script>";

async fn console(proxy: &Deployment) -> (tokio::process::Child, String) {
    let mut child = proxy.command(&["console", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    (child, serde_json::from_str::<Value>(&line).unwrap()["url"].as_str().unwrap().into())
}

/// Another authority than ours can put anything in a name.
fn with_name(proxy: &Deployment, name: &str) -> Login {
    let key = rcgen::KeyPair::generate().unwrap();
    let authority_key = rcgen::KeyPair::from_pem(&proxy.read("certs/ca.key")).unwrap();
    let authority = rcgen::Issuer::from_ca_cert_pem(&proxy.read("certs/ca.crt"), authority_key).unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.extended_key_usages.push(rcgen::ExtendedKeyUsagePurpose::ClientAuth);
    proxy.write("certs/odd.crt", &params.signed_by(&key, &authority).unwrap().pem());
    proxy.write("certs/odd.key", &key.serialize_pem());
    Login { name: name.into(), ..proxy.login("odd") }
}

#[tokio::test]
async fn the_link_works_once_and_nothing_works_without_it() {
    let proxy = shop().await.serve().await;
    let (_console, url) = console(&proxy).await;
    let (port, link) = url.strip_prefix("http://127.0.0.1:").unwrap().split_once('/').unwrap();
    let get = async |path: &str, headers: &[&str]| {
        http::plain(port.parse().unwrap(), &format!("GET {path}"), headers).await
    };
    let link = format!("/{link}");
    for path in ["/", "/?token=0", "/v1/agents", "/main.js"] {
        assert_eq!(get(path, &[]).await.status, 403, "{path}");
    }
    assert_eq!(get(&link, &["Host: evil.example"]).await.status, 403);

    let entered = get(&link, &[]).await;
    assert_eq!(get(&link, &[]).await.status, 403);
    let agents = format!("{}v1/agents", entered.header("location"));
    let cookie = format!("Cookie: {}", entered.header("set-cookie").split(';').next().unwrap());
    assert!(get(&agents, &[&cookie]).await.body.contains("helpdesk"));
    for headers in [
        &[][..],
        &["Cookie: rowgate=0"],
        &[&cookie, "Host: evil.example"],
        &[&cookie, "Origin: http://localhost:1"],
    ] {
        assert_eq!(get(&agents, headers).await.status, 403, "{headers:?}");
    }
    assert_eq!(get(&format!("/{}/v1/agents", "0".repeat(32)), &[&cookie]).await.status, 403);
}

#[tokio::test]
async fn an_operator_does_every_job_in_the_page_and_hostile_text_stays_text() {
    let proxy = shop().await.serve().await;
    let (_console, url) = console(&proxy).await;
    let mut page = Browser::open(&url).await;
    page.see("#state", "Serving").await;

    let mallory = proxy.login("helpdesk").user(HOSTILE).database("shop.write").connect().await;
    let planter = with_name(&proxy, "new-<b id=pwned>").database("shop.write").connect().await;
    let update = format!("UPDATE accounts SET note = '{HOSTILE}\u{202e}' WHERE id = 1");
    mallory.run("SELECT * FROM orders").await;
    request_id(&mallory.refusal(&update).await);
    planter.execute("INSERT INTO memories (fact) VALUES ($1)", &[&HOSTILE]).await.unwrap();

    page.see("#decisions", HOSTILE).await;
    page.see("#refusals", "approval_required").await;
    page.see("#traffic g", " refused").await;
    page.fill("#filters [name=contains]", "public.orders").await;
    page.see("#decisions tbody:not(:has(tr + tr))", "public.orders").await;
    page.click("#decisions tr", "public.orders").await;
    page.see("dialog", "rows = \"customer = {{end_user}}\"").await;
    page.click("dialog button", "Close").await;

    page.click("nav a", "Approvals").await;
    page.see("#approval-list pre", &format!("{HOSTILE}\\u{{202e}}")).await;
    page.click("#approval-list button", "Approve").await;
    page.see("#approval-list", "Nothing is waiting").await;
    mallory.run(&update).await;

    page.click("nav a", "Held rows").await;
    page.see("#held-list dd", HOSTILE).await;
    page.click("#held-list button", "Release").await;
    page.see("#held-list", "No rows are held").await;
    assert_eq!(mallory.rows("SELECT fact FROM memories").await, [HOSTILE]);

    page.click("nav a", "Agents").await;
    page.see("#agent-list", "new-<b id=pwned>").await;
    page.click("#agent-list tr:first-child button", "Quarantine").await;
    page.click("dialog button", "Quarantine").await;
    page.see("#agent-list tr:first-child", "quarantined").await;
    assert!(is_quarantined(&proxy.login("bot").connect().await).await);

    page.click("nav a", "Try").await;
    page.fill("#trial [name=agent]", "helpdesk").await;
    page.fill("#trial [name=end_user]", "alice").await;
    page.fill("#trial [name=sql]", &format!("SELECT '{HOSTILE}' FROM orders; SELECT * FROM payroll")).await;
    page.click("#trial button", "Try it").await;
    for text in [HOSTILE, "rows on public.orders", "rowgate[table_not_granted]"] {
        page.see("#trial-result", text).await;
    }
    assert!(!is_quarantined(&proxy.login("helpdesk").user("alice").connect().await).await);

    assert_eq!(
        page.evaluate("[typeof pwned, document.images.length, document.scripts.length].join()").await,
        "undefined,1,1"
    );
    let origin = url.split_once("?").unwrap().0;
    for event in &page.events {
        assert!(
            !["Runtime.exceptionThrown", "Log.entryAdded"].contains(&event["method"].as_str().unwrap()),
            "{event}"
        );
        assert!(
            event["params"]["request"]["url"].as_str().is_none_or(|url| url.starts_with(origin)),
            "{event}"
        );
    }
    page.close().await;
}
