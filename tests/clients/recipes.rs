//! Runs each recipe in `docs/clients.md` as it is printed there.

use super::{run_program, shop};
use crate::harness::{Postgres, code_blocks};

#[tokio::test]
async fn every_recipe_reads_the_end_users_orders() {
    let proxy = shop().await;
    let page = include_str!("../../docs/clients.md");
    let psql = format!("{} ", Postgres::bin().join("psql").display());
    for (language, file) in
        [("sh", "recipe.sh"), ("python", "recipe.py"), ("js", "recipe.js"), ("java", "Recipe.java")]
    {
        let recipes = code_blocks(page, language);
        assert!(!recipes.is_empty(), "no {language} recipe");
        for recipe in recipes {
            proxy.write(file, &recipe.replace("6432", &proxy.port.to_string()).replace("psql ", &psql));
            let output = run_program(&proxy, &proxy.path(file)).await.ok();
            assert!(output.contains("40.75"), "{recipe}\nprinted {output}");
        }
    }
}
