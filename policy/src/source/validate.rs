//! The mistakes in a policy that show without a database.

use std::collections::{BTreeMap, HashMap};

use super::{
    Agent, EndUser, Fragment, Mask, Policy, Problem, Role, SavedQuery, SharedRule, TableName, TableRule,
    Text, Verb, Via, pattern,
};
use crate::{Placeholder, sql};

struct Validator<'a> {
    policy: &'a Policy,
    problems: Vec<Problem>,
}

pub fn problems(policy: &Policy) -> Vec<Problem> {
    let mut validator = Validator { policy, problems: Vec::new() };
    policy.agents.iter().for_each(|(name, agent)| validator.agent(name, agent));
    validator.overlapping_agents();
    policy.roles.values().for_each(|role| validator.role(role));
    for source in policy.sources.values() {
        validator.table_names(&source.tables, |rule| &rule.except);
        source.tables.iter().for_each(|(name, rule)| validator.shared_rule(name, rule));
    }
    policy.queries.iter().for_each(|(name, query)| validator.saved_query(name, query));
    validator.problems.sort_by_key(|problem| problem.line);
    validator.problems
}

impl Validator<'_> {
    fn report<T>(&mut self, at: &super::Located<T>, message: impl Into<String>) {
        self.problems.push(self.policy.problem(at, message));
    }

    fn known<T>(&mut self, what: &str, name: &Text, among: &BTreeMap<Text, T>) {
        if !among.contains_key(name) {
            let problem = self.policy.problem(name, format!("there is no {what} `{}`", name.value));
            self.problems.push(problem.suggest(name, among.keys().map(|key| key.as_str())));
        }
    }

    fn agent(&mut self, name: &Text, agent: &Agent) {
        let mut sources = HashMap::new();
        for role_name in &agent.roles {
            self.known("role", role_name, &self.policy.roles);
            let Some(role) = self.policy.roles.get(role_name) else { continue };
            if let Some(other) = sources.insert(&role.source.value, &role_name.value) {
                self.report(
                    role_name,
                    format!("`{other}` is for the same source; an agent has one role for each source"),
                );
            }
        }
        if let Some(identity) = agent.identity.as_ref().filter(|_| name.contains('*')) {
            self.report(identity, "an agent with an `identity` needs a name with no `*`");
        }
        if let Some(user) = agent.end_user.as_ref().filter(|user| user.value == EndUser::Fixed(String::new()))
        {
            self.report(user, "a fixed end user cannot be empty");
        }
        if let Some(key) = ["name", "tier"].into_iter().find(|key| agent.attrs.contains_key(*key)) {
            self.report(
                name,
                format!("the attribute `{key}` would be hidden by {{{{agent.{key}}}}}; rename it"),
            );
        }
    }

    /// Reports a pattern that could never match alone. Other overlaps show when an agent connects.
    fn overlapping_agents(&mut self) {
        let patterns: Vec<&Text> = self.policy.agents.keys().filter(|name| name.contains('*')).collect();
        for narrow in &patterns {
            if let Some(wide) = patterns.iter().find(|wide| wide != &narrow && pattern::matches(wide, narrow))
            {
                self.report(
                    narrow,
                    format!("every agent that matches this pattern also matches `{}`", wide.value),
                );
            }
        }
    }

    fn role(&mut self, role: &Role) {
        role.queries.iter().for_each(|name| self.known("saved query", name, &self.policy.queries));
        for function in &role.functions {
            match TableName::parse(function) {
                Ok(name) if name.is_pattern => {
                    self.report(function, "name each function; a pattern cannot stand here")
                }
                Ok(_) => {}
                Err(message) => self.report(function, message),
            }
        }
        self.table_names(&role.tables, |rule| &rule.except);
        role.tables.iter().for_each(|(name, rule)| self.table_rule(name, rule));
    }

    fn table_names<T>(&mut self, tables: &BTreeMap<Text, T>, except: impl Fn(&T) -> &Vec<Text>) {
        let mut seen = HashMap::new();
        for (key, rule) in tables {
            match TableName::parse(key) {
                Ok(name) if crate::compile::is_reserved_schema(&name.schema) => {
                    self.report(
                        key,
                        format!("the schema `{}` has built-in rules, and takes no others", name.schema),
                    );
                }
                Ok(name) if !name.is_pattern && !except(rule).is_empty() => {
                    self.report(key, "`except` needs a pattern such as `public.*`")
                }
                Ok(name) => {
                    if let Some(other) = seen.insert(name, &key.value) {
                        self.report(key, format!("this names the same table as `{other}`"));
                    }
                }
                Err(message) => self.report(key, message),
            }
            for left_out in except(rule) {
                TableName::parse(left_out)
                    .err()
                    .into_iter()
                    .for_each(|message| self.report(left_out, message));
            }
        }
    }

    fn table_rule(&mut self, name: &Text, rule: &TableRule) {
        rule.rows.iter().chain(&rule.write_rows).for_each(|text| self.expression(text, text));
        for mask in rule.mask.values() {
            if let Mask::Sql(text) = &mask.value {
                self.expression(mask, text);
            }
        }
        if let Some(via) = &rule.via {
            match &via.value {
                Via::Parent(parent) => {
                    TableName::parse(parent).err().into_iter().for_each(|message| self.report(via, message))
                }
                Via::Columns(columns) if columns.is_empty() => {
                    self.report(via, "`via` needs at least one column")
                }
                Via::Columns(_) => {}
            }
        }
        if rule.columns.is_some() && !rule.hide.is_empty() {
            self.report(name, "use `hide` or `columns`, not both");
        }
        if let Some(narrowed) = rule.write_rows.as_ref().filter(|_| rule.write.is_empty()) {
            self.report(narrowed, "`write_rows` has no effect without `write`");
        }
        for verb in rule.approve.iter().filter(|verb| !rule.write.contains(verb)) {
            self.report(
                verb,
                format!("`approve` lists `{}`, which `write` does not grant", Verb::name(verb.value)),
            );
        }
    }

    fn shared_rule(&mut self, name: &Text, rule: &SharedRule) {
        rule.require.iter().for_each(|text| self.expression(text, text));
        if rule
            .provenance
            .as_ref()
            .is_some_and(|provenance| provenance.held.is_some() && provenance.agent.is_none())
        {
            self.report(name, "a `held` column needs an `agent` column, which says whose row it is");
        }
    }

    fn expression<T>(&mut self, at: &super::Located<T>, text: &str) {
        let checked = Fragment::parse(text).and_then(|fragment| {
            fragment.holes.iter().try_for_each(|hole| Placeholder::parse(&hole.name).map(drop))?;
            sql::check_syntax(&format!("SELECT ({})", fragment.sql)).map_err(|refusal| refusal.message)
        });
        checked.err().into_iter().for_each(|message| self.report(at, message));
    }

    fn saved_query(&mut self, name: &Text, query: &SavedQuery) {
        for name in
            query.params.keys().chain([name]).filter(|name| sql::quoted(name).len() > 65 || name.is_empty())
        {
            self.report(name, "a name must have 1 to 63 bytes");
        }
        for (parameter, source) in &query.pin {
            Placeholder::parse(source).err().into_iter().for_each(|message| self.report(source, message));
            if query.params.contains_key(parameter) {
                self.report(
                    parameter,
                    "a pinned parameter is not the agent's to give; take it out of `params`",
                );
            }
        }
        let fragment = match Fragment::parse(&query.sql) {
            Ok(fragment) => fragment,
            Err(message) => return self.report(&query.sql, message),
        };
        sql::check_syntax(&fragment.sql)
            .err()
            .into_iter()
            .for_each(|refusal| self.report(&query.sql, refusal.message));
        let declared = || query.params.keys().chain(query.pin.keys());
        for hole in fragment.holes.iter().filter(|hole| Placeholder::parse(&hole.name).is_err()) {
            if !declared().any(|name| name.value == hole.name) {
                let problem = self
                    .policy
                    .problem(&query.sql, format!("`{}` is in neither `params` nor `pin`", hole.name));
                self.problems.push(problem.suggest(&hole.name, declared().map(|name| name.as_str())));
            }
        }
        for unused in declared().filter(|name| !fragment.holes.iter().any(|hole| hole.name == name.value)) {
            self.report(unused, format!("the query does not use {{{{{}}}}}", unused.value));
        }
    }
}
