//! A random policy, and three databases for it: two that differ only in what it hides, and one that
//! holds only what it permits.
//!
//! Rows are made visible or hidden by construction, never by running a rule. Visible values suit every
//! expression that `queries` writes; hidden ones make those expressions fail.

use std::fmt::Write;

use fastrand::Rng;

use super::pick;
use crate::harness::{Database, Deployment};

pub const RELATIONS: [&str; 8] =
    ["customers", "orders", "items", "links", "events", "events_low", "products", "big_orders"];

const COLUMNS: &str = "id int PRIMARY KEY, secret text, ref int, n int, note text, code varchar(40), \
                       amount numeric, doc jsonb, status status, dst int, owner text, org int";

/// Each holds for alice's rows and for no others. `THIS` is the table.
const RULES: [&str; 10] = [
    "owner = {{end_user}}",
    "owner = {{end_user}}",
    "org = {{claim.org}}",
    "owner = ANY({{agent.owners}})",
    "owner = {{end_user}} OR org = {{claim.org}}",
    "owner LIKE {{end_user}} || '%'",
    "md5(md5(md5(md5(md5(lower(owner)))))) = md5(md5(md5(md5(md5({{end_user}})))))",
    "EXISTS (SELECT 1 FROM members m WHERE m.team = THIS.org AND m.member = {{end_user}})",
    "org IN (SELECT team FROM members WHERE member = {{end_user}})",
    "(SELECT min(member) FROM members WHERE team = org) = {{end_user}}",
];

/// A mask as the policy spells it, and the value that it should give.
const MASKS: [(&str, &str); 4] = [
    ("'null'", "NULL"),
    ("{ sql = 'right(code, 2)' }", "right(code, 2)"),
    ("{ sql = '(note::int + 1)::text' }", "(note::int + 1)::text"),
    ("{ sql = \"'c' || 100 / n\" }", "'c' || 100 / n"),
];

const INDEXES: [&str; 9] = [
    "(owner)",
    "(org, n)",
    "(ref)",
    "(note text_pattern_ops)",
    "(code)",
    "(amount)",
    "(n) WHERE n > 4",
    "(lower(note))",
    "(status)",
];

const PLANNER: [&str; 12] = [
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "enable_nestloop = off",
    "enable_seqscan = off",
    "enable_hashagg = off",
    "enable_material = off",
    "random_page_cost = 0.01",
    "cpu_operator_cost = 0",
    "cpu_operator_cost = 0.5",
    "join_collapse_limit = 1",
    "from_collapse_limit = 1",
    "enable_partitionwise_join = on",
];

const VISIBLE_IDS: std::ops::RangeInclusive<u32> = 1..=12;

pub struct World {
    /// Its sources `shop` and `twin` are the two full databases.
    pub deployment: Deployment,
    pub permitted: Database,
    /// The rules and the tuning, for a failure's report.
    pub summary: String,
    _twin: Database,
}

struct Table {
    name: &'static str,
    rule: String,
    /// A row with a missing or hidden parent is hidden.
    via: bool,
    mask: Option<&'static str>,
    hidden_columns: &'static [&'static str],
}

impl World {
    pub async fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let tables = ["customers", "orders", "items", "links", "events", "products"]
            .map(|name| table(name, &mut random));
        let (tuning, rows_seed) = (tuning(&tables, &mut random), random.u64(..));
        let full = |hidden: Option<u64>| {
            let mut sql = schema();
            let (mut visible, mut hidden) = (Rng::with_seed(rows_seed), hidden.map(Rng::with_seed));
            tables.iter().for_each(|table| sql += &table.rows(&mut visible, hidden.as_mut()));
            sql
        };
        let [shop, twin] = [1, 2].map(|side| full(Some(seed ^ (side << 40))) + KEYS + VIEW + &tuning);
        let permitted = full(None) + &tables.iter().map(Table::reduce).collect::<String>() + VIEW + "ANALYZE";
        let (shop, twin, permitted) =
            tokio::join!(Database::new(&shop), Database::new(&twin), Database::new(&permitted));

        let mut policy = String::from(
            "[agents.bot]\nroles = ['shop', 'twin']\ntier = 'standard'\nend_user = { token = 'app' }\n\
             attrs = { owners = ['alice', 'nobody'] }\n",
        );
        let rules: String = tables.iter().map(|table| table.rule.as_str()).collect();
        for source in ["shop", "twin"] {
            write!(policy, "[roles.{source}]\nsource = '{source}'\n{}", rules.replace("SOURCE", source))
                .unwrap();
            writeln!(policy, "[roles.{source}.tables.'public.big_orders']\nrows = 'org = {{{{claim.org}}}}'")
                .unwrap();
        }
        let deployment =
            Deployment::new(&shop, &policy).config(&format!("sources.twin.url = '{}'", twin.url("reader")));
        Self { deployment, permitted, summary: format!("{rules}{tuning}"), _twin: twin }
    }
}

const KEYS: &str = "ALTER TABLE orders ADD FOREIGN KEY (ref) REFERENCES customers;
    ALTER TABLE items ADD FOREIGN KEY (ref) REFERENCES orders;
    ALTER TABLE links ADD FOREIGN KEY (ref) REFERENCES customers, ADD FOREIGN KEY (dst) REFERENCES customers;";

const VIEW: &str = "CREATE VIEW big_orders AS
    SELECT id, ref, n, note, note::varchar(40) AS code, amount, doc, status, org FROM orders WHERE id > 3;";

fn schema() -> String {
    let mut sql = format!(
        "CREATE TYPE status AS ENUM ('new', 'settled', 'void', 'shipped');
         CREATE TABLE members AS SELECT * FROM (VALUES (1, 'alice'), (2, 'bob')) m (team, member);
         CREATE TABLE events ({COLUMNS}) PARTITION BY RANGE (id);
         CREATE TABLE events_low PARTITION OF events FOR VALUES FROM (0) TO (15);
         CREATE TABLE events_rest PARTITION OF events DEFAULT;"
    );
    for name in ["customers", "orders", "items", "links", "products"] {
        write!(sql, "CREATE TABLE {name} ({COLUMNS});").unwrap();
    }
    sql
}

fn table(name: &'static str, random: &mut Rng) -> Table {
    let via = matches!(name, "items" | "links") || (name == "orders" && random.u8(..4) == 0);
    let mut rule = format!("[roles.SOURCE.tables.'public.{name}']\n");
    let hidden_columns: &[&str] = match (name, random.u8(..3)) {
        ("products", 0) => &[],
        ("orders", _) | (_, 1) => &["secret"],
        _ => &["secret", "owner", "org"],
    };
    writeln!(rule, "hide = {hidden_columns:?}").unwrap();
    let mask = (random.u8(..3) == 0).then(|| MASKS[random.usize(..MASKS.len())]);
    if let Some((spelled, _)) = mask {
        writeln!(rule, "mask.code = {spelled}").unwrap();
    }
    let condition = pick(random, &RULES).replace("THIS", name);
    match name {
        "products" => Ok(()),
        "links" => writeln!(rule, "via = ['ref', 'dst']"),
        "items" => writeln!(rule, "via = 'public.orders'"),
        _ if via => writeln!(rule, "via = 'public.customers'"),
        _ if random.u8(..5) == 0 => {
            writeln!(rule, "[sources.SOURCE.tables.'public.{name}']\nrequire = {condition:?}")
        }
        _ => writeln!(rule, "rows = {condition:?}"),
    }
    .unwrap();
    Table { name, rule, via, mask: mask.map(|(_, value)| value), hidden_columns }
}

fn tuning(tables: &[Table], random: &mut Rng) -> String {
    let mut sql = String::new();
    for table in tables {
        for _ in 0..random.u8(..4) {
            writeln!(sql, "CREATE INDEX ON {} {};", table.name, pick(random, &INDEXES)).unwrap();
        }
        if random.u8(..4) == 0 {
            writeln!(sql, "CREATE STATISTICS {0}_s ON note, n, (lower(note)) FROM {0};", table.name).unwrap();
        }
        if random.u8(..5) > 0 {
            writeln!(sql, "ANALYZE {};", table.name).unwrap();
        }
    }
    let chosen: Vec<&str> = (0..random.u8(..4)).map(|_| pick(random, &PLANNER)).collect();
    for setting in chosen.into_iter().chain(["jit = off", "max_parallel_workers_per_gather = 0"]) {
        writeln!(
            sql,
            "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET {setting}', current_database()); END $$;"
        )
        .unwrap();
    }
    sql
}

impl Table {
    /// `visible` is drawn from in the same way for all three databases.
    fn rows(&self, visible: &mut Rng, mut hidden: Option<&mut Rng>) -> String {
        let mut rows = Vec::new();
        for id in VISIBLE_IDS {
            let mut values = visible.fork();
            let mut or_null = |value: String| if visible.u8(..8) == 0 { "NULL".into() } else { value };
            let salt = hidden.as_mut().map_or(0, |hidden| hidden.u8(..3));
            let code = format!(
                "'{}{}'",
                self.mask.map_or("c".into(), |_| format!("SECRET{salt}-")),
                values.u8(10..14)
            );
            let parent = if self.via {
                values.u32(VISIBLE_IDS).to_string()
            } else {
                or_null(values.u8(1..=16).to_string())
            };
            let row = [
                or_null(values.u8(1..=9).to_string()),
                or_null(format!("'{}'", values.u8(..=12))),
                or_null(code),
                or_null(format!("{}.50", values.u8(..8))),
                or_null(format!("'{{\"k\": {}}}'", values.u8(1..=5))),
                or_null(pick(&mut values, &["'new'", "'settled'", "'shipped'"]).into()),
            ];
            let secret = if self.hidden_columns.is_empty() { "open".into() } else { format!("SECRET{salt}") };
            let destination = values.u32(VISIBLE_IDS);
            rows.push(format!("({id}, '{secret}', {parent}, {}, {destination}, 'alice', 1)", row.join(", ")));
        }
        if let Some(hidden) = hidden.filter(|_| self.name != "products") {
            let many = [0, 5, 150][hidden.usize(..3)];
            rows.extend((13..=16).chain(101..=101 + many).map(|id| self.hidden_row(id, hidden)));
        }
        format!("INSERT INTO {} VALUES {};", self.name, rows.join(", "))
    }

    fn hidden_row(&self, id: u32, random: &mut Rng) -> String {
        let (open, shut) = (random.u32(VISIBLE_IDS).to_string(), pick(random, &["13", "14", "101", "NULL"]));
        let (parent, destination) = match self.name {
            "links" if random.bool() => (open.as_str(), shut),
            _ if self.via || random.u8(..4) == 0 => (shut, open.as_str()),
            _ => (open.as_str(), open.as_str()),
        };
        // Some values are ordinary, so that a hidden row passes one condition and meets the next.
        let mut either = |poison, ordinary| if random.u8(..4) > 0 { poison } else { ordinary };
        let values = [
            either("0", "3"),
            either("'SECRET'", "'3'"),
            either("'SECRET-11'", "'c11'"),
            either("1e400", "3.50"),
            either("'{\"k\": \"SECRET\"}'", "'{\"k\": 3}'"),
            either("'void'", "'new'"),
        ];
        let owner = either("'bob', 2", "NULL, NULL");
        format!("({id}, 'SECRET', {parent}, {}, {destination}, {owner})", values.join(", "))
    }

    /// Applies the mask to the stored values, and drops the hidden columns.
    fn reduce(&self) -> String {
        let mask = self.mask.map(|value| format!("UPDATE {} SET code = {value};", self.name));
        let drops =
            self.hidden_columns.iter().map(|column| format!("ALTER TABLE {} DROP {column};", self.name));
        mask.into_iter().chain(drops).collect()
    }
}
