//! A snapshot of what one database holds. Plain data: the proxy reads it and hands it over.

use std::collections::HashMap;

use serde::Deserialize;

pub type Oid = u32;

/// Every relation of every schema, system ones included.
#[derive(Debug, Default, Deserialize)]
pub struct Catalog {
    /// As `server_version_num`.
    pub server_version: u32,
    pub database: String,
    /// The role in effect upstream, which `$user` in a search path stands for.
    pub user: String,
    /// The login's own `search_path`, as the setting's text.
    pub default_search_path: String,
    relations: Vec<Relation>,
    #[serde(skip)]
    by_name: HashMap<String, HashMap<String, usize>>,
    #[serde(skip)]
    by_oid: HashMap<Oid, usize>,
}

#[derive(Debug, Deserialize)]
pub struct Relation {
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    pub kind: RelationKind,
    /// Live user columns, in order.
    pub columns: Vec<Column>,
    /// What it is a partition or an inheritance child of.
    pub parents: Vec<Oid>,
    /// Its own partitions and inheritance children.
    pub children: Vec<Oid>,
    /// The relations that a view or materialized view reads directly.
    pub reads: Vec<Oid>,
    /// Empty when there is none, or when it is deferrable.
    pub primary_key: Vec<String>,
    /// The columns of each valid unique index that is neither partial nor on expressions.
    pub unique_keys: Vec<Vec<String>>,
    pub foreign_keys: Vec<ForeignKey>,
    /// Whether it has row security of its own switched on.
    pub row_security: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum RelationKind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "f")]
    Foreign,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterializedView,
}

#[derive(Debug, Deserialize)]
pub struct Column {
    pub name: String,
    pub number: i16,
    /// The declared type as SQL, with its modifier, qualified unless it is in `pg_catalog`.
    pub type_sql: String,
    /// The type under any domains.
    pub base_type: Oid,
    /// The base type as SQL with no modifier, so that a cast to it never cuts a value.
    pub base_type_sql: String,
    /// The base type's `typcategory`: `A` for arrays, `E` for enums, `S` for strings and so on.
    pub category: char,
    pub is_domain: bool,
    /// The column's collation as qualified SQL, when it is not its type's default.
    pub collation: Option<String>,
    pub not_null: bool,
    pub comment: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: Oid,
    pub parent_columns: Vec<String>,
}

impl Catalog {
    pub fn from_json(json: &str) -> Result<Self, serde_json::Error> {
        let mut catalog: Self = serde_json::from_str(json)?;
        for (index, relation) in catalog.relations.iter().enumerate() {
            catalog.by_name.entry(relation.schema.clone()).or_default().insert(relation.name.clone(), index);
            catalog.by_oid.insert(relation.oid, index);
        }
        Ok(catalog)
    }

    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.relations.iter()
    }

    pub fn relations_in(&self, schema: &str) -> impl Iterator<Item = &Relation> {
        let indexes = self.by_name.get(schema).into_iter().flat_map(HashMap::values);
        indexes.filter_map(|index| self.relations.get(*index))
    }

    pub fn relation(&self, schema: &str, name: &str) -> Option<&Relation> {
        self.relations.get(*self.by_name.get(schema)?.get(name)?)
    }

    pub fn relation_by_oid(&self, oid: Oid) -> Option<&Relation> {
        self.relations.get(*self.by_oid.get(&oid)?)
    }
}

impl Relation {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The qualified name, quoted where SQL needs it.
    pub fn qualified(&self) -> String {
        format!("{}.{}", crate::sql::identifier(&self.schema), crate::sql::identifier(&self.name))
    }

    pub fn is_view(&self) -> bool {
        matches!(self.kind, RelationKind::View | RelationKind::MaterializedView)
    }
}
