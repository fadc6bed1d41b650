//! The `reg` types, which turn names into oids and back.
//!
//! Any value of such a type can be made to print any object's name, as in `COALESCE(NULL::regclass, 16390)`.
//! So the type is kept only where nothing more can be done with the value.

use super::Place;

pub struct NameType {
    pub name: &'static str,
    /// The condition that an oid is visible, and the one that finds an oid by its name.
    visible: &'static str,
    find: &'static str,
    /// The type whose input function reports a missing name.
    reporter: &'static str,
}

const fn name_type(name: &'static str, visible: &'static str, find: &'static str) -> NameType {
    NameType { name, visible, find, reporter: name }
}

const TYPES: [NameType; 6] = [
    name_type("regclass", "class", "find_class"),
    name_type("regtype", "type", "find_type"),
    name_type("regproc", "function", "find_function"),
    name_type("regnamespace", "namespace", "find_namespace"),
    name_type("regrole", "role", "find_role"),
    NameType { reporter: "regproc", ..name_type("regprocedure", "function", "find_signature") },
];

impl NameType {
    pub fn named(name: &str) -> Option<&'static Self> {
        TYPES.iter().find(|known| known.name == name)
    }

    /// From a name to its oid, or NULL, as `to_regclass` does.
    pub fn lookup(&self, text: &str) -> String {
        let Self { visible, find, .. } = self;
        format!("(SELECT rg_o FROM (SELECT #{find}({text}) OFFSET 0) rg_f (rg_o) WHERE #{visible}(rg_o))")
    }

    /// From a name or a number to an oid, as a cast does.
    pub fn input(&self, text: &str) -> String {
        format!(
            "CASE WHEN {text} ~ '^[0-9]+$' THEN {text}::@oid WHEN {text} = '-' THEN 0::@oid \
             ELSE COALESCE({}, @quote_ident(#absent({text}))::@{}::@oid) END",
            self.lookup(text),
            self.reporter
        )
    }

    /// A hidden oid prints as a missing one does: as its number, or as NULL where the type must stay.
    pub fn output(&self, oid: &str, place: Place) -> String {
        let Self { name, visible, .. } = self;
        let named = format!("CASE WHEN {oid} = 0 OR #{visible}({oid}) THEN {oid}::@{name}");
        match place {
            Place::Result => format!("{named} END"),
            Place::Compared => oid.into(),
            Place::From | Place::Other => format!("{named}::@text ELSE {oid}::@text END"),
        }
    }

    pub fn type_at(&self, place: Place) -> &'static str {
        match place {
            Place::Result => self.name,
            Place::Compared => "oid",
            Place::From | Place::Other => "text",
        }
    }
}
