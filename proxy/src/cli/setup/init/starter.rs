//! The starter policy. Only a person knows whose rows are whose, so it grants no table unasked.

use anyhow::{Context, Result, ensure};
use rowgate_policy::catalog::{Catalog, Column, Relation};
use rowgate_policy::sql::{identifier, names};

/// A column with one of these words in its name is left out.
const SENSITIVE: &str = "apikey card credential credentials cvc cvv hash iban otp passphrase passwd password pin \
    pwd salt secret secrets ssn token tokens totp";
const SENSITIVE_KEYS: &str = "access api encryption private signing";
const END_USER_COLUMNS: &str = "author_id created_by customer_id owner owner_id user_id";
const TENANT_COLUMNS: &str = "account_id org_id organization_id tenant tenant_id workspace_id";

pub struct Starter<'a> {
    /// Each with whether it is granted.
    tables: Vec<(&'a Relation, bool)>,
}

impl<'a> Starter<'a> {
    pub fn new(catalog: &'a Catalog, grants: &[String]) -> Result<Self> {
        // A partition obeys its parent's rules.
        let is_listed = |table: &&Relation| {
            !table.schema.starts_with("pg_")
                && table.schema != "information_schema"
                && table.parents.is_empty()
        };
        let mut tables: Vec<_> = catalog.relations().filter(is_listed).map(|table| (table, false)).collect();
        tables.sort_by_key(|(table, _)| (&table.schema, &table.name));
        for grant in grants {
            let pattern = grant.strip_suffix(".*");
            let parts = names(pattern.unwrap_or(grant), '.')
                .with_context(|| format!("`{grant}` is not a table's name"))?;
            let mut found = false;
            for (table, granted) in &mut tables {
                let is_meant = match (&parts[..], pattern) {
                    // A view can show what a table's rule hides, so it is granted only by name.
                    ([schema], Some(_)) => table.schema == *schema && !table.is_view(),
                    ([name], None) => table.schema == "public" && table.name == *name,
                    ([schema, name], None) => table.schema == *schema && table.name == *name,
                    _ => false,
                };
                found |= is_meant;
                *granted |= is_meant && !table.columns.iter().all(is_sensitive);
            }
            ensure!(found, "the database {} has no table {grant}", catalog.database);
        }
        Ok(Self { tables })
    }

    /// How many are granted, and how many there are.
    pub fn counts(&self) -> (usize, usize) {
        (self.tables.iter().filter(|(_, granted)| *granted).count(), self.tables.len())
    }

    pub fn text(&self, agent: &str, source: &str) -> String {
        let agent = toml_string(agent);
        let mut text = format!(
            r#"# Who may do what. Whatever is not granted is refused.
# `rowgate check` finds mistakes, and `rowgate explain --agent NAME SQL` shows what a statement becomes.

[agents.{agent}]  # the common name in its certificate
roles = ["reader"]
tier = "standard"
## To filter by end user, say who vouches for them: an issuer in rowgate.toml, or {{ fixed = "alice" }}.
## end_user = {{ token = "app" }}

[roles.reader]
source = "{source}"

## Uncomment a table to grant it. Without a `rows` rule, the agent reads ALL of its rows.
## `columns` keeps out every other column, future ones too.
"#
        );
        for (table, granted) in &self.tables {
            text.push('\n');
            for line in grant(table) {
                let comment = if *granted || line.starts_with('#') { "" } else { "# " };
                text.extend([comment, &line, "\n"]);
            }
        }
        text
    }
}

fn grant(table: &Relation) -> Vec<String> {
    let (left_out, shown): (Vec<_>, Vec<_>) = table.columns.iter().partition(|column| is_sensitive(column));
    let name = |column: &&Column| toml_string(&column.name);
    let list = |columns: &[&Column]| columns.iter().map(name).collect::<Vec<_>>().join(", ");
    let mut lines = vec![
        format!("[roles.reader.tables.{}]", toml_string(&table.qualified())),
        format!("columns = [{}]", list(&shown)),
    ];
    let emails = shown.iter().filter(|column| column.category == 'S' && has_word(column, "email"));
    let masks: Vec<_> = emails.map(|column| format!("{} = \"email\"", name(column))).collect();
    if !masks.is_empty() {
        lines.push(format!("mask = {{ {} }}", masks.join(", ")));
    }
    if !left_out.is_empty() {
        lines.push(format!("## Left out, since they look sensitive: {}", list(&left_out)));
    }
    if table.row_security {
        lines.push("## Its own row security applies too: feed it with `settings` in rowgate.toml.".into());
    }
    lines.extend(row_rule(table).map(|rule| format!("## rows = {}", toml_string(&rule))));
    lines
}

fn row_rule(table: &Relation) -> Option<String> {
    [(END_USER_COLUMNS, "{{end_user}}"), (TENANT_COLUMNS, "{{claim.tenant}}")].into_iter().find_map(
        |(columns, value)| {
            let column = columns.split(' ').find_map(|name| table.column(name))?;
            Some(format!("{} = {value}", identifier(&column.name)))
        },
    )
}

fn is_sensitive(column: &Column) -> bool {
    has_word(column, SENSITIVE) || has_word(column, "key") && has_word(column, SENSITIVE_KEYS)
}

/// Whether the name, in snake case or camel case, has one of the words.
fn has_word(column: &Column, words: &str) -> bool {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in column.name.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        previous = letter;
    }
    spaced.split(|letter: char| !letter.is_alphabetic()).any(|part| words.split(' ').any(|word| word == part))
}

/// Always on one line, so that a name cannot break out of a comment. JSON's escapes are TOML's too.
pub fn toml_string(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}
