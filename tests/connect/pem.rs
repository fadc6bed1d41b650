//! Certificates and keys as people make and save them.

use super::*;

#[tokio::test]
async fn keys_work_as_pkcs1_sec1_and_pkcs8() {
    let deployment = deployment().await;
    deployment.write("names", "subjectAltName=DNS:localhost");
    for (command, label) in [
        ("genrsa -traditional -out certs/server.key 2048", "BEGIN RSA PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out certs/server.key", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ED25519 -out certs/server.key", "BEGIN PRIVATE KEY"),
    ] {
        openssl(&deployment, command).await;
        assert!(deployment.read("certs/server.key").contains(label));
        openssl(&deployment, "req -new -key certs/server.key -subj /CN=server -out request").await;
        openssl(
            &deployment,
            "x509 -req -in request -CA certs/ca.crt -CAkey certs/ca.key -extfile names -out certs/server.crt",
        )
        .await;
        let mut proxy = deployment.serve().await;
        assert_eq!(proxy.login("bot").psql(&[NOTES]).await.ok(), "from alice\n");
        proxy.kill().await;
    }
}

#[tokio::test]
async fn bundles_work_with_crlf_byte_order_marks_and_text_between() {
    let deployment = deployment().await;
    other_authority(&deployment, "other");
    let saved = |file: &str| format!("\u{feff}{}", deployment.read(file).trim_end().replace('\n', " \r\n"));
    deployment.write("authorities.pem", &[saved("other/ca.crt"), saved("certs/ca.crt")].concat());
    deployment.write(
        "both.pem",
        &format!(
            "Bag Attributes\r\n{}\r\n\r\nsubject=x\r\n{}",
            saved("certs/server.key"),
            saved("certs/server.crt")
        ),
    );
    deployment.config("[tls]\ncert = 'both.pem'\nkey = 'both.pem'\nclient_ca = 'authorities.pem'");
    for file in ["rowgate.toml", "policy.toml"] {
        deployment.write(file, &saved(file));
    }
    let proxy = deployment.serve().await;
    for certificate in ["certs/bot.crt", "other/bot.crt"] {
        let login = Login { certificate: Some(proxy.path(certificate)), ..proxy.login("bot") };
        assert_eq!(login.connect().await.rows(NOTES).await, ["from alice"]);
    }
}

#[tokio::test]
async fn an_agent_s_certificate_may_come_through_an_intermediate() {
    let deployment = deployment().await;
    let new_key = "req -new -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(&deployment, &format!("{new_key} -subj /CN=root -keyout root.key -out root.crt")).await;
    let proxy = deployment.config("tls.client_ca = 'root.crt'").serve().await;
    openssl(
        &proxy,
        &format!("{new_key} -subj /CN=issuing -CA root.crt -CAkey root.key -keyout mid.key -out mid.crt"),
    )
    .await;
    let leaf = "-addext basicConstraints=CA:FALSE -keyout certs/bot.key -out leaf.crt";
    openssl(&proxy, &format!("{new_key} -subj /CN=bot -CA mid.crt -CAkey mid.key {leaf}")).await;
    proxy.write("certs/bot.crt", &(proxy.read("leaf.crt") + &proxy.read("mid.crt")));
    assert_eq!(proxy.login("bot").psql(&[NOTES]).await.ok(), "from alice\n");
}

#[tokio::test]
async fn a_file_that_cannot_work_is_named_with_the_cause() {
    let deployment = deployment().await;
    let key = deployment.read("certs/server.key");
    openssl(&deployment, "pkey -in certs/server.key -aes256 -passout pass:secret -out encrypted").await;
    openssl(&deployment, "pkey -in certs/server.key -outform DER -out der").await;
    deployment.write("cut", &key[..key.len() / 2]);
    deployment.write("empty", "");
    for (file, cause) in
        [("encrypted", "passphrase"), ("der", "DER"), ("cut", "cut short"), ("empty", "no PEM block")]
    {
        let output = deployment.config(&format!("tls.key = '{file}'")).cli(&["serve"]).await.failed();
        assert!(output.contains(file) && output.contains(cause), "{output}");
        assert!(!output.contains(key.lines().nth(1).unwrap()));
    }
}
