//! SQL written in a policy, with `{{placeholders}}`.

use pg_query::protobuf::Token;

use crate::Placeholder;
use crate::sql::{Splice, Tokens};

/// The SQL with no comments, and with `$1`, `$2` and so on for each use of a placeholder.
pub struct Fragment {
    pub sql: String,
    pub holes: Vec<Hole>,
}

pub struct Hole {
    pub name: String,
    /// It stands where an array could.
    pub may_be_list: bool,
}

impl Fragment {
    pub fn parse(text: &str) -> Result<Self, String> {
        let tokens = Tokens::of(text.trim_end().trim_end_matches(';')).map_err(|refusal| refusal.message)?;
        let is_pair =
            |index: usize, brace: &str| tokens.source(index) == brace && tokens.source(index + 1) == brace;
        let (mut splice, mut holes) = (Splice::default(), Vec::new());
        for index in 0..tokens.len() {
            match tokens.kind(index) {
                Token::Param => return Err("use a {{placeholder}} in place of `$`".into()),
                Token::Ascii59 => return Err("`;` cannot stand here".into()),
                Token::Ascii40 | Token::Ascii41 if tokens.partner(index) == index => {
                    return Err("the parentheses do not balance".into());
                }
                Token::Sconst | Token::Ident if holds_placeholder(tokens.source(index)) => {
                    return Err("a placeholder is a value, not text: take it out of the quotes".into());
                }
                _ if is_pair(index, "{") => {
                    let close = (index..tokens.len())
                        .find(|end| is_pair(*end, "}"))
                        .ok_or("`{{` has no closing `}}`")?;
                    let name = tokens
                        .text
                        .get(tokens.bytes(index + 1).end..tokens.bytes(close).start)
                        .unwrap_or_default();
                    let in_any = matches!(
                        tokens.kind_before(index.wrapping_sub(1)),
                        Token::Any | Token::All | Token::Some
                    );
                    let neighbours = [tokens.kind_before(index), tokens.kind(close + 2)];
                    let may_be_list = in_any
                        || tokens.source(index.wrapping_sub(2)).eq_ignore_ascii_case("unnest")
                        || neighbours
                            .iter()
                            .any(|kind| matches!(kind, Token::Op | Token::Typecast | Token::As));
                    holes.push(Hole { name: name.trim().to_owned(), may_be_list });
                    splice.replace(index..close + 2, format!("${}", holes.len()));
                }
                _ => {}
            }
        }
        let sql = splice.apply(&tokens).text;
        if sql.is_empty() {
            Err("this is empty; write `true` for no condition".into())
        } else {
            Ok(Self { sql, holes })
        }
    }
}

fn holds_placeholder(quoted: &str) -> bool {
    let mut names = quoted.split("{{").skip(1).filter_map(|rest| rest.split_once("}}"));
    names.any(|(name, _)| Placeholder::parse(name.trim()).is_ok())
}
