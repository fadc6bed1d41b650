//! The settings that carry a role's identity to the database.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::SourceOptions;
use crate::source::{Fragment, Mask, Role};
use crate::{Placeholder, Policy, Principal, Template};

pub struct Setting {
    pub name: Arc<str>,
    value: Value,
}

enum Value {
    Text(Placeholder),
    Array(Placeholder),
    Template(Template),
    Fixed(String),
}

impl Setting {
    pub fn value(&self, principal: &Principal) -> String {
        let value = match &self.value {
            Value::Text(placeholder) => placeholder.text(principal),
            Value::Array(placeholder) => placeholder.array(principal),
            Value::Template(template) => template.render(principal),
            Value::Fixed(text) => Some(text.clone()),
        };
        value.unwrap_or_default()
    }
}

/// Each setting costs time in every transaction, so a role sends only those that its rules can use.
pub fn settings(policy: &Policy, role_name: &str, role: &Role, options: &SourceOptions) -> Vec<Setting> {
    let mut used = BTreeSet::from([(Placeholder::EndUser, false), (Placeholder::AgentName, false)]);
    let mut texts = BTreeSet::new();
    for rule in role.tables.values() {
        texts.extend(rule.rows.iter().chain(&rule.write_rows).map(|text| (text.as_str(), None)));
        for mask in rule.mask.values() {
            match &mask.value {
                Mask::Hash => drop(used.insert((Placeholder::MaskKey, false))),
                Mask::Sql(text) => drop(texts.insert((text, None))),
                Mask::Email | Mask::Last4 | Mask::Null | Mask::Redact => {}
            }
        }
    }
    let shared = policy.sources.get(&*options.name).into_iter().flat_map(|source| source.tables.values());
    texts.extend(shared.filter_map(|rule| Some((rule.require.as_ref()?.as_str(), None))));
    let queries = role.queries.iter().filter_map(|name| policy.queries.get(name));
    texts.extend(queries.map(|query| (query.sql.as_str(), Some(&query.pin))));

    for (text, pins) in texts {
        for hole in Fragment::parse(text).map(|fragment| fragment.holes).unwrap_or_default() {
            let name = pins.and_then(|pins| pins.get(&*hole.name)).map_or(&hole.name, |source| &source.value);
            if let Ok(placeholder) = Placeholder::parse(name) {
                used.extend([(placeholder.clone(), false), (placeholder, hole.may_be_list)]);
            }
        }
    }

    let own = used.into_iter().map(|(placeholder, is_list)| Setting {
        name: placeholder.setting(is_list, &options.end_user_setting).into(),
        value: if is_list { Value::Array(placeholder) } else { Value::Text(placeholder) },
    });
    let source = options
        .settings
        .iter()
        .map(|(name, template)| Setting { name: (&**name).into(), value: Value::Template(template.clone()) });
    // The row security that `rowgate compile` writes picks its rules by this.
    let role = Setting { name: "rowgate.role".into(), value: Value::Fixed(role_name.into()) };
    own.chain([role]).chain(source).collect()
}
