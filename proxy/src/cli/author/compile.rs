//! `rowgate compile`: grants and row security that back the policy up. It is printed, never applied.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Context;
use rowgate_policy::catalog::{Catalog, DefinitionKind};
use rowgate_policy::source::Verb;
use rowgate_policy::sql::{identifier, literal};
use rowgate_policy::{Guard, Lane};

use super::needs::{Columns, Needs, Table};
use crate::cli::Options;
use crate::config::Config;

/// The proxy sets it in every transaction.
const ROLE: &str = "(SELECT NULLIF(pg_catalog.current_setting('rowgate.role', true), ''))";

/// `rowgate held` names this role, to reach rows that no agent can.
const OPERATOR: &str = "(SELECT pg_catalog.current_setting('rowgate.role', true) = '*')";

const COMMANDS: [&str; 4] = ["select", "insert", "update", "delete"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The source, if there are several
    #[arg(long)]
    source: Option<String>,
}

pub async fn run(arguments: &Arguments, options: &Options) -> anyhow::Result<()> {
    let config = Config::load(&options.config)?;
    let guards = super::sound_guards(&config).await?;
    let guard = match &arguments.source {
        Some(source) => guards.get(source),
        None => guards.values().next().filter(|_| guards.len() == 1),
    };
    let names = guards.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let guard =
        guard.with_context(|| format!("a script is for one source; give --source one of: {names}"))?;
    let writer = match config.target(&guard.options.name, Lane::Write).await? {
        Some(target) => {
            Some(target.client().await?.query_one("SELECT current_user::text", &[]).await?.try_get(0)?)
        }
        None => None,
    };
    let sql = Script::new(guard, writer).write(&Needs::of(guard))?;
    if options.json {
        println!("{}", serde_json::json!({ "source": guard.options.name, "sql": sql }));
    } else {
        print!("{sql}");
    }
    Ok(())
}

struct Script<'a> {
    catalog: &'a Catalog,
    source: &'a str,
    logins: BTreeSet<String>,
    /// The logins, and the write lane's alone, as SQL.
    all: String,
    writer: Option<String>,
    sql: String,
}

impl<'a> Script<'a> {
    fn new(guard: &'a Guard, writer: Option<String>) -> Self {
        let logins: BTreeSet<String> = writer.iter().chain([&guard.catalog.user]).cloned().collect();
        let writer = writer.map(|login| identifier(&login).into_owned());
        Self {
            catalog: &guard.catalog,
            source: &guard.options.name,
            all: listed(&logins),
            logins,
            writer,
            sql: String::new(),
        }
    }

    fn write(mut self, needs: &Needs) -> Result<String, std::fmt::Error> {
        self.comment(&format!(
            "Written by `rowgate compile` for source {}, database {}.",
            self.source, self.catalog.database
        ))?;
        self.comment(&format!(
            "It takes every other table privilege from {}. It is safe to apply again.",
            self.all
        ))?;
        writeln!(
            self.sql,
            "BEGIN;\nSET LOCAL standard_conforming_strings = on;\nSET LOCAL client_min_messages = warning;"
        )?;
        self.clear()?;
        writeln!(self.sql, "SET LOCAL search_path = {};\n", needs.search_path)?;
        let all = self.all.clone();
        let functions = needs.functions.iter().map(|function| &function.schema);
        for schema in needs
            .tables
            .values()
            .map(|table| &table.relation.schema)
            .chain(functions)
            .collect::<BTreeSet<_>>()
        {
            writeln!(self.sql, "GRANT USAGE ON SCHEMA {} TO {all};", identifier(schema))?;
        }
        for function in &needs.functions {
            let types = function
                .arguments
                .iter()
                .filter_map(|oid| Some(self.catalog.type_by_oid(*oid)?.sql.as_str()));
            let (schema, name) = (identifier(&function.schema), identifier(&function.name));
            writeln!(
                self.sql,
                "GRANT EXECUTE ON ROUTINE {schema}.{name}({}) TO {all};",
                types.collect::<Vec<_>>().join(", ")
            )?;
        }
        let mut guarded = Vec::new();
        for table in needs.tables.values() {
            self.sql.push('\n');
            self.grants(table)?;
            if self.policies(table)? {
                guarded.push(table);
            }
        }
        self.enable(&guarded)?;
        Ok(self.sql + "COMMIT;\n")
    }

    fn comment(&mut self, text: &str) -> std::fmt::Result {
        writeln!(self.sql, "-- {}", text.replace(char::is_control, " "))
    }

    /// A DO block, under a dollar quote that no name inside can end.
    fn block(&mut self, body: &str) -> std::fmt::Result {
        let mut tag = String::from("$rowgate");
        while body.contains(&tag) {
            tag.push('_');
        }
        // A superuser runs it, so nobody's overload of `format` may be in reach.
        writeln!(self.sql, "SET LOCAL search_path = pg_catalog, pg_temp;")?;
        writeln!(self.sql, "DO {tag}$\n{body}\n{tag}$;")
    }

    fn policy_name(&self, command: &str) -> String {
        format!("rowgate_{command}_{}", self.source)
    }

    fn clear(&mut self) -> std::fmt::Result {
        let schemas = self
            .catalog
            .schemas
            .iter()
            .filter(|name| !name.starts_with("pg_") && *name != "information_schema");
        let schemas = listed(schemas);
        for kind in ["TABLES", "SEQUENCES"].iter().filter(|_| !schemas.is_empty()) {
            writeln!(self.sql, "REVOKE ALL ON ALL {kind} IN SCHEMA {schemas} FROM {};", self.all)?;
        }
        let names = COMMANDS.map(|command| literal(&self.policy_name(command))).join(", ");
        self.block(&format!(
            "DECLARE earlier record;
BEGIN
  FOR earlier IN SELECT polname, polrelid::regclass AS target FROM pg_policy
    WHERE NOT polpermissive AND polname IN ({names})
  LOOP
    EXECUTE format('DROP POLICY %I ON %s', earlier.polname, earlier.target);
  END LOOP;
END"
        ))
    }

    fn grants(&mut self, table: &Table) -> std::fmt::Result {
        let name = table.relation.qualified();
        let only = |columns: &Columns| match columns {
            Columns::All => String::new(),
            Columns::Only(names) => format!(" ({})", listed(names)),
        };
        writeln!(self.sql, "GRANT SELECT{} ON {name} TO {};", only(&table.read), self.all)?;
        let Some(writer) = &self.writer else { return Ok(()) };
        for verb in table.verbs() {
            let columns = if verb == Verb::Delete { String::new() } else { only(&table.written) };
            writeln!(self.sql, "GRANT {}{columns} ON {name} TO {writer};", verb.name().to_uppercase())?;
        }
        let of = |kind| self.catalog.definitions.iter().filter(move |definition| definition.kind == kind);
        let defaults = of(DefinitionKind::Default).filter(|default| default.owner == table.relation.oid);
        for (used, _) in defaults
            .filter(|_| table.verbs().contains(&Verb::Insert))
            .flat_map(|default| &default.uses)
            .filter(|(oid, _)| *oid != table.relation.oid)
        {
            if let Some(sequence) = of(DefinitionKind::Sequence)
                .find(|found| found.oid == *used)
                .and_then(|found| found.name.as_ref())
            {
                writeln!(self.sql, "GRANT USAGE ON SEQUENCE {sequence} TO {writer};")?;
            }
        }
        Ok(())
    }

    /// Whether the table got any. They are restrictive, so they can only narrow what is there.
    fn policies(&mut self, table: &Table) -> Result<bool, std::fmt::Error> {
        let name = table.relation.qualified();
        if !table.is_restricted() {
            return Ok(false);
        }
        if let Some(reason) = table.obstacle() {
            return self
                .comment(&format!("Only the proxy guards the rows of {name}: {reason}."))
                .map(|()| false);
        }
        let reading = table.rules.iter().map(|rule| (rule.role.as_str(), rule.rows.as_deref()));
        let mut conditions =
            vec![("select", self.all.clone(), by_role(reading.collect(), table.is_looked_into))];
        for (writer, verb) in
            self.writer.iter().flat_map(|writer| table.verbs().into_iter().map(move |verb| (writer, verb)))
        {
            let writing = table.rules.iter().filter(|rule| rule.verbs.contains(&verb));
            let writing = writing.map(|rule| (rule.role.as_str(), rule.write_rows.as_deref()));
            conditions.push((verb.name(), writer.clone(), by_role(writing.collect(), false)));
        }
        for (command, logins, condition) in conditions {
            let Some(condition) = condition else { continue };
            let condition = if table.has_held { format!("({condition}) OR {OPERATOR}") } else { condition };
            let (policy, clause) =
                (self.policy_name(command), if command == "insert" { "WITH CHECK" } else { "USING" });
            let (policy, command) = (identifier(&policy), command.to_uppercase());
            writeln!(
                self.sql,
                "CREATE POLICY {policy} ON {name} AS RESTRICTIVE FOR {command} TO {logins}\n  {clause} ({condition});"
            )?;
        }
        Ok(true)
    }

    /// What a table has is looked up when the script is applied, which may be long after it was written.
    fn enable(&mut self, tables: &[&Table]) -> std::fmt::Result {
        let names = |held_only: bool| {
            let chosen = tables.iter().filter(|table| table.has_held || !held_only);
            chosen.map(|table| literal(&table.relation.qualified())).collect::<Vec<_>>().join(", ")
        };
        let logins = self.logins.iter().map(|login| literal(login)).collect::<Vec<_>>().join(", ");
        let operator = format!(
            "CREATE POLICY rowgate_operator ON %s TO {} USING ({OPERATOR})",
            self.writer.as_ref().unwrap_or(&self.all).replace('%', "%%")
        );
        self.sql.push('\n');
        self.block(&format!(
            "DECLARE t record;
BEGIN
  FOR t IN SELECT oid::regclass AS name, relrowsecurity, relowner FROM pg_class
    WHERE oid = ANY (ARRAY[{}]::regclass[])
  LOOP
    IF NOT t.relrowsecurity THEN
      IF EXISTS (SELECT FROM pg_policy WHERE polrelid = t.name AND polname !~ '^rowgate_') THEN
        RAISE WARNING '% has policies, but row security is off; it stays off until you enable it', t.name;
        CONTINUE;
      END IF;
      -- Every other login keeps what it had.
      EXECUTE format('DROP POLICY IF EXISTS rowgate_open ON %s', t.name);
      EXECUTE format('CREATE POLICY rowgate_open ON %s USING (true)', t.name);
      EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', t.name);
    END IF;
    IF t.name = ANY (ARRAY[{}]::regclass[]) AND ARRAY['rowgate_open']::name[] = ARRAY(
      SELECT polname FROM pg_policy WHERE polrelid = t.name AND polname IN ('rowgate_open', 'rowgate_operator'))
    THEN
      EXECUTE format({}, t.name);
    END IF;
    IF EXISTS (SELECT FROM unnest(ARRAY[{logins}]) login WHERE pg_has_role(login, t.relowner, 'USAGE')) THEN
      EXECUTE format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', t.name);
    END IF;
  END LOOP;
END",
            names(false),
            names(true),
            literal(&operator)
        ))
    }
}

/// One condition for all roles, or `None` if it would always hold. A connection that names no role
/// gets what some role's rule allows, and never a whole table.
fn by_role(rules: Vec<(&str, Option<&str>)>, is_looked_into: bool) -> Option<String> {
    if rules.is_empty() {
        return Some("false".into());
    }
    let distinct: BTreeSet<&str> = rules.iter().filter_map(|(_, condition)| *condition).collect();
    let any = distinct
        .iter()
        .map(|condition| format!("({condition})"))
        .reduce(|left, right| format!("{left} OR {right}"))?;
    if is_looked_into {
        // The proxy's rules for other tables must see all its rows, or a NOT EXISTS would let more through.
        return Some(format!("{ROLE} IS NOT NULL OR {any}"));
    }
    if distinct.len() == 1 && rules.iter().all(|(_, condition)| condition.is_some()) {
        return Some(any);
    }
    let arms = rules.iter().map(|(role, condition)| {
        format!("\n    WHEN {} THEN {}", literal(role), condition.unwrap_or("true"))
    });
    Some(format!("CASE {ROLE}{}\n    ELSE {ROLE} IS NULL AND ({any}) END", arms.collect::<String>()))
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| identifier(name)).collect::<Vec<_>>().join(", ")
}
