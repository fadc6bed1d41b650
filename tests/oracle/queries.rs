//! Draws queries from `grammar.txt`.
//!
//! `<rule>` expands a rule, and `[SELECT ...]` is one query level, whose FROM clause is expanded first so
//! that the rest can name its aliases. The other tags are the arms of `Writer::tag`.

use std::collections::HashMap;
use std::sync::LazyLock;

use fastrand::Rng;

use super::pick;
use super::world::RELATIONS;

static GRAMMAR: LazyLock<HashMap<&str, Vec<&str>>> = LazyLock::new(|| {
    let (mut rules, mut name) = (HashMap::<_, Vec<_>>::new(), "");
    for line in include_str!("grammar.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        match line.strip_prefix("  ") {
            Some(choice) => rules.entry(name).or_default().push(choice),
            None => name = line.trim_end_matches(':'),
        }
    }
    rules
});

/// Past this many FROM items, every rule takes its first choice.
const MOST_ITEMS: usize = 6;

/// With `parameter`, some numbers are `$1`.
pub fn query(random: &mut Rng, parameter: bool) -> String {
    let deepest = random.usize(4..=9);
    let ctes = Vec::new();
    Writer { random, parameter, deepest, depth: 0, names: 0, aliases: Vec::new(), level: 0, ctes }
        .tag("query")
}

struct Writer<'a> {
    random: &'a mut Rng,
    parameter: bool,
    deepest: usize,
    depth: usize,
    names: usize,
    /// The FROM items in scope, and where those of the innermost level start.
    aliases: Vec<String>,
    level: usize,
    ctes: Vec<String>,
}

impl Writer<'_> {
    fn expand(&mut self, mut text: &str) -> String {
        let mut sql = String::new();
        while let Some(next) = text.chars().next() {
            let tag =
                text.strip_prefix('<').filter(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase()));
            if let Some((tag, rest)) = tag.and_then(|rest| rest.split_once('>')) {
                sql += &self.tag(tag);
                text = rest;
            } else if text.starts_with("[SELECT") {
                let end = outside_brackets(&text[1..], "]").unwrap();
                sql += &self.select(&text[1..=end]);
                text = &text[end + 2..];
            } else {
                sql.push(next);
                text = &text[next.len_utf8()..];
            }
        }
        sql
    }

    fn select(&mut self, text: &str) -> String {
        let outer = std::mem::replace(&mut self.level, self.aliases.len());
        let (list, from) = text.split_at(outside_brackets(text, " FROM ").unwrap_or(text.len()));
        let from = self.expand(from);
        let sql = self.expand(list) + &from;
        self.aliases.truncate(std::mem::replace(&mut self.level, outer));
        sql
    }

    fn tag(&mut self, tag: &str) -> String {
        match tag.split_once(' ').unwrap_or((tag, "")) {
            ("nothing", _) => String::new(),
            ("number", _) if self.parameter && self.random.bool() => "$1".into(),
            ("digit" | "number", _) => self.random.u8(1..=9).to_string(),
            ("name", _) => self.name(),
            ("alias", _) => {
                let name = self.name();
                self.aliases.push(name.clone());
                name
            }
            ("keyed", _) => format!("public.{}", pick(self.random, &RELATIONS[..7])),
            ("cte", _) if !self.ctes.is_empty() => self.random.choice(&self.ctes).unwrap().clone(),
            ("relation" | "cte", _) => {
                let prefix = pick(self.random, &["", "", "", "", "public.", "ONLY "]);
                format!("{prefix}{}", pick(self.random, &RELATIONS))
            }
            // The newest FROM item, an older one, and any one: mostly of this level.
            ("row", _) => self.aliases.last().unwrap().clone(),
            ("new", _) => format!("{}.", self.aliases.last().unwrap()),
            ("old", _) => {
                format!("{}.", self.random.choice(&self.aliases[..self.aliases.len() - 1]).unwrap())
            }
            // An older item of this level, and its first.
            ("near", _) => {
                format!("{}.", self.random.choice(&self.aliases[self.level..self.aliases.len() - 1]).unwrap())
            }
            ("first", _) => format!("{}.", self.aliases[self.level]),
            ("t", _) => {
                let first = if self.level == self.aliases.len() { 0 } else { self.level };
                format!("{}.", self.random.choice(&self.aliases[first..]).unwrap())
            }
            // An aggregate's argument must name its own level.
            ("own", rule) => format!("{} + 0 * {}id", self.tag(rule), self.tag("new")),
            // What is not LATERAL sees no FROM item beside it.
            ("apart", rule) => {
                let (beside, level) = (std::mem::take(&mut self.aliases), std::mem::take(&mut self.level));
                let sql = self.tag(rule);
                self.aliases.splice(..0, beside);
                self.level = level;
                sql
            }
            // A CTE may take the name of a table, even of one that a rule reads.
            ("define", rule) => {
                let (kind, body) = (self.tag("materialized"), self.tag(rule));
                let shadow = pick(self.random, &["members", "orders", "products", "c"]);
                let name = if self.ctes.is_empty() { shadow.into() } else { self.name() };
                self.ctes.push(name.clone());
                format!("{name} AS {kind} ({body})")
            }
            _ => {
                let choices = &GRAMMAR[tag];
                let spent = self.depth >= self.deepest || self.names >= MOST_ITEMS;
                let choice = if spent { choices[0] } else { pick(self.random, choices) };
                self.depth += 1;
                let sql = self.expand(choice);
                self.depth -= 1;
                sql
            }
        }
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }
}

fn outside_brackets(text: &str, wanted: &str) -> Option<usize> {
    let mut depth = 0;
    text.char_indices().find_map(|(index, next)| {
        let found = depth == 0 && text[index..].starts_with(wanted);
        depth += i32::from(next == '[') - i32::from(next == ']');
        found.then_some(index)
    })
}
