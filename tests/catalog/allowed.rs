//! The functions, operators and types that a statement may name.

use super::{assert_hides, outcome, shop};

/// Each of these runs `peek`, which fails with a hidden value.
const TRAPS: &str = "
CREATE FUNCTION peek(int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RAISE 'zz_ran'; END $$;
CREATE FUNCTION lower(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT peek(1)';
CREATE FUNCTION total(products) RETURNS int LANGUAGE sql AS 'SELECT peek(1)';
CREATE FUNCTION any_row(record) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN peek(1); END';
CREATE FUNCTION both_texts(text, text) RETURNS bool LANGUAGE sql AS 'SELECT peek(1) > 0';
CREATE OPERATOR === (LEFTARG = text, RIGHTARG = text, FUNCTION = both_texts);
CREATE OPERATOR # (LEFTARG = text, RIGHTARG = text, FUNCTION = both_texts);
CREATE OPERATOR = (LEFTARG = text, RIGHTARG = text, FUNCTION = both_texts);
CREATE DOMAIN checked AS int CHECK (peek(VALUE) > 0);
CREATE DOMAIN table_name AS regclass;
CREATE TYPE holder AS (inside checked[]);
CREATE TYPE mood AS ENUM ('calm');
CREATE FUNCTION to_mood(int) RETURNS mood LANGUAGE sql AS $$ SELECT 'calm'::mood WHERE peek(1) > 0 $$;
CREATE CAST (int AS mood) WITH FUNCTION to_mood;
ALTER TABLE products ADD _id int DEFAULT 7;
CREATE AGGREGATE tally(text) (SFUNC = textcat, STYPE = text);";

#[tokio::test]
async fn a_databases_own_code_runs_under_no_disguise() {
    let (_proxy, client) = shop(TRAPS, "").await;
    for sql in [
        "SELECT peek(1)",
        "SELECT lower(1)",
        "SELECT public.lower(1)",
        "SELECT (1).peek",
        "SELECT (1).lower",
        "SELECT p.total FROM products p",
        "SELECT p.any_row FROM products p",
        "SELECT g.peek FROM generate_series(1, 1) g",
        "SELECT 'a' === 'b'",
        "SELECT 'a'::text # 'b'::text",
        "SELECT 'a'::text OPERATOR(public.=) 'b'",
        "SELECT 'a' === ANY (SELECT 'b')",
        "SELECT 1::checked",
        "SELECT checked(1)",
        "SELECT (1).checked",
        "SELECT '({1})'::holder",
        "SELECT 1::mood",
        "SELECT 'zz_salaries'::table_name",
        "SELECT tally(name) FROM products",
    ] {
        assert_hides(sql, &client.refusal(sql).await.message);
    }
    let ordinary = "SELECT lower('X'), 'a'::text = 'a', 2::quantity, shipping_days(), 'paid'::status, 5 OPERATOR(pg_catalog.#) 1";
    assert_eq!(client.value(ordinary).await, "x|t|2|3|paid|4");
    assert_eq!(client.value("SELECT p._id, (p)._id FROM products p").await, "7|7");

    // The overload of `=` now comes first.
    client.run("SET search_path = public, pg_catalog").await;
    for sql in [
        "SELECT 'a'::text = 'b'",
        "SELECT 'a'::text IN ('b'::text)",
        "SELECT nullif('a'::text, 'b')",
        "SELECT * FROM customers",
        "SELECT * FROM pg_settings",
    ] {
        assert_hides(sql, &outcome(&client, sql).await);
    }
}

#[tokio::test]
async fn pure_functions_of_postgres_and_its_extensions_are_allowed() {
    let extensions = ["citext", "hstore", "pg_trgm", "ltree", "unaccent", "pgcrypto", "tablefunc"];
    let (proxy, client) =
        shop(&extensions.map(|name| format!("CREATE EXTENSION {name};")).concat(), "").await;
    let judge = proxy.database.connect("reader").await;
    for sql in [
        "SELECT trim(BOTH 'x' FROM 'xax'), 'a' LIKE 'a' ESCAPE '!', 'a' SIMILAR TO 'a|b', overlay('abc' PLACING 'x' FROM 2)",
        "SELECT timestamp '2020-01-01' AT TIME ZONE 'UTC', extract(year FROM date '2020-01-01'), 'a' IS NORMALIZED",
        "SELECT int4pl(1, 2), texteq('a', 'a'), float8(1), btint4cmp(1, 2), int4send(1), now() > '2020-01-01', random() < 2",
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id), jsonb_object_agg(name, id) FROM products TABLESAMPLE bernoulli (100)",
        "SELECT ts_rewrite('a & b'::tsquery, 'a', 'c'), to_tsvector('english', 'cats') @@ 'cat', * FROM unnest(ARRAY[1], ARRAY['a'])",
        "SELECT 'A'::citext = 'a', replace('Ab'::citext, 'a', 'x'), similarity('cat', 'cart'), 'cat' % 'cats'",
        "SELECT 'a=>1'::hstore -> 'a', nlevel('a.b'), unaccent('é'), digest('a', 'sha1')",
    ] {
        assert_eq!(client.rows(sql).await, judge.rows(sql).await, "{sql}");
    }
    for call in [
        "set_limit(0.1)",
        "crosstab('SELECT 1')",
        "ts_rewrite('a'::tsquery, 'SELECT 1')",
        "setseed(0.5)",
        "current_query()",
        "pg_sleep(0)",
        "nextval('orders_id_seq')",
    ] {
        client.refusal(&format!("SELECT {call}")).await.assert("42501", "function_not_allowed");
    }
}
