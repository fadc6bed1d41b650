//! Names in a policy that may hold `*`.

use crate::catalog::Relation;
use crate::sql;

/// Whether `name` fits `pattern`, in which `*` stands for any characters.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, more)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = more.rsplit_once('*').unwrap_or(("", more));
    let between = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between
        .and_then(|rest| middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// A key of `tables`, or an entry of `except`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub schema: String,
    pub name: String,
    pub is_pattern: bool,
}

impl TableName {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_pattern = text.split('"').step_by(2).any(|unquoted| unquoted.contains('*'));
        match sql::names(text, '.').as_deref() {
            Some([schema, name]) => Ok(Self { schema: schema.clone(), name: name.clone(), is_pattern }),
            Some([_]) => Err(format!("`{text}` needs its schema, as in `public.{text}`")),
            _ => {
                Err(format!("`{text}` is not a name of the form schema.name; put odd names in double quotes"))
            }
        }
    }

    pub fn covers(&self, relation: &Relation) -> bool {
        if self.is_pattern {
            matches(&self.schema, &relation.schema) && matches(&self.name, &relation.name)
        } else {
            self.schema == relation.schema && self.name == relation.name
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stars_match_any_characters() {
        for (pattern, name, expected) in [
            ("crawler-*", "crawler-7", true),
            ("crawler-*", "crawler", false),
            ("a*a", "a", false),
            ("a*b*c", "a-c-b-c", true),
            ("a*b*c", "a-c-c", false),
            ("*", "", true),
        ] {
            assert_eq!(matches(pattern, name), expected, "{pattern} on {name}");
        }
    }

    #[test]
    fn a_quoted_star_is_part_of_the_name() {
        assert!(!TableName::parse("public.\"a*\"").unwrap().is_pattern);
        assert!(TableName::parse("\"Odd\".*").unwrap().is_pattern);
    }
}
