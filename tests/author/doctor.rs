use super::compile::apply;
use super::{assert_has, deployment};

#[tokio::test]
async fn doctor_names_each_gap_until_it_is_closed() {
    let definer =
        "CREATE FUNCTION payroll() RETURNS bigint SECURITY DEFINER RETURN (SELECT count(*) FROM salaries);
        ALTER TABLE items ENABLE ROW LEVEL SECURITY, OWNER TO reader;";
    let deployment = deployment(definer, "").await;
    assert_has(
        &deployment.cli(&["doctor"]).await.ok(),
        &[
            "reader can read public.salaries",
            "reader can read public.orders (note)",
            "reader can change public.",
            "reader can create objects in",
            "public.payroll()",
            "row security is off on public.orders",
            "reader owns public.items",
            "policy.toml:10: no index of public.orders starts with owner",
            "policy.toml:15: no index of public.items starts with order_id",
        ],
    );
    deployment.cli(&["doctor", "--strict"]).await.failed();

    let name = &deployment.database.name;
    let cure = format!(
        "CREATE INDEX ON orders (owner, id); CREATE INDEX ON items (order_id); DROP FUNCTION payroll;
         ALTER TABLE items OWNER TO postgres; REVOKE CREATE ON DATABASE {name} FROM reader, writer;
         REVOKE CREATE ON SCHEMA public FROM reader, writer"
    );
    deployment.database.run(&cure).await;
    apply(&deployment).await;
    assert_eq!(
        deployment.cli(&["doctor", "--strict", "--json"]).await.json()["findings"],
        serde_json::json!([])
    );
}

#[tokio::test]
async fn doctor_examines_a_login_that_serve_would_refuse() {
    let deployment = deployment("", "").await;
    let login = deployment.database.create_login("BYPASSRLS CREATEROLE IN ROLE pg_read_server_files").await;
    let deployment = deployment.config(&format!("sources.shop.url = '{}'", deployment.database.url(&login)));
    assert_has(
        &deployment.cli(&["doctor"]).await.failed(),
        &["BYPASSRLS", "CREATEROLE", "pg_read_server_files", "cannot read public.orders"],
    );
}
