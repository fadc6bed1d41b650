//! A statement as Postgres's lexer sees it, without its comments.

use std::cell::OnceCell;

use pg_query::protobuf::{KeywordKind, ScanToken, Token};

use crate::{Code, Refusal};

/// Token indexes.
pub type Range = std::ops::Range<usize>;

pub struct Tokens<'a> {
    pub text: &'a str,
    list: Vec<ScanToken>,
    partners: OnceCell<Vec<usize>>,
}

pub fn scan(text: &str) -> Result<Vec<ScanToken>, Refusal> {
    // With no tokens, pg_query builds a slice from a null pointer. A comment counts as one.
    if text.bytes().all(|byte| byte.is_ascii_whitespace() || byte == b'\x0b') {
        return Ok(Vec::new());
    }
    let mut list = pg_query::scan_tokens(text).map_err(|error| {
        // The parser fails too, and says where.
        super::check_syntax(text).err().unwrap_or_else(|| Refusal::new(Code::SYNTAX, error.to_string()))
    })?;
    list.retain(|token| token.token != Token::SqlComment as i32 && token.token != Token::CComment as i32);
    Ok(list)
}

impl<'a> Tokens<'a> {
    pub fn of(text: &'a str) -> Result<Self, Refusal> {
        Ok(Self::new(text, scan(text)?))
    }

    pub fn new(text: &'a str, list: Vec<ScanToken>) -> Self {
        Self { text, list, partners: OnceCell::new() }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// `Token::Nul` past the end. A keyword after `.` or `AS` is only a name.
    pub fn kind(&self, index: usize) -> Token {
        let Some(token) = self.list.get(index) else { return Token::Nul };
        let labelled = || {
            let before = self.list.get(index.wrapping_sub(1)).map(ScanToken::token);
            let before_that = self.list.get(index.wrapping_sub(2)).map(ScanToken::token);
            before == Some(Token::Ascii46)
                || (before == Some(Token::As) && !matches!(before_that, Some(Token::Ascii46 | Token::As)))
        };
        if token.keyword_kind != KeywordKind::NoKeyword as i32 && labelled() {
            Token::Ident
        } else {
            token.token()
        }
    }

    pub fn kind_before(&self, index: usize) -> Token {
        self.kind(index.wrapping_sub(1))
    }

    pub fn bytes(&self, index: usize) -> std::ops::Range<usize> {
        let end = self.text.len();
        self.list.get(index).map_or(end..end, |token| token.start as usize..token.end as usize)
    }

    pub fn source(&self, index: usize) -> &'a str {
        self.text.get(self.bytes(index)).unwrap_or_default()
    }

    /// The statement with every literal blanked out.
    pub fn shape(&self) -> String {
        let word = |index| match self.kind(index) {
            Token::Sconst
            | Token::Usconst
            | Token::Bconst
            | Token::Xconst
            | Token::Iconst
            | Token::Fconst => "?",
            _ => self.source(index),
        };
        (0..self.len()).map(word).collect::<Vec<_>>().join(" ")
    }

    /// The token at a parse-tree location.
    pub fn at(&self, location: i32) -> usize {
        self.list.partition_point(|token| token.end <= location)
    }

    /// The tokens of a dotted name of `parts` parts.
    pub fn name(&self, location: i32, parts: usize) -> Range {
        let start = self.at(location);
        (1..parts).fold(start..self.after_word(start), |name, _| start..self.after_word(name.end + 1))
    }

    /// Steps over one name, which for `U&"..." UESCAPE '!'` is three tokens.
    pub fn after_word(&self, index: usize) -> usize {
        if self.kind(index) == Token::Uident && self.kind(index + 1) == Token::Uescape {
            index + 3
        } else {
            index + 1
        }
    }

    /// The other half of a bracket, or the token itself.
    pub fn partner(&self, index: usize) -> usize {
        let partners = self.partners.get_or_init(|| {
            let mut partners: Vec<usize> = (0..self.len()).collect();
            let mut open = Vec::new();
            for (index, token) in self.list.iter().enumerate() {
                match token.token() {
                    Token::Ascii40 | Token::Ascii91 => open.push(index),
                    Token::Ascii41 | Token::Ascii93 => partners.swap(open.pop().unwrap_or(index), index),
                    _ => {}
                }
            }
            partners
        });
        partners.get(index).copied().unwrap_or(index)
    }

    /// The tokens from `start` to the end of its bracket, with each nested bracket as just its opening.
    pub fn level(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |index| Some(self.partner(*index) + 1))
            .take_while(|index| !matches!(self.kind(*index), Token::Nul | Token::Ascii41 | Token::Ascii93))
    }

    /// The first token of `start`'s level that `stops`, or else the level's end.
    pub fn find(&self, start: usize, mut stops: impl FnMut(usize) -> bool) -> usize {
        let mut end = start;
        for index in self.level(start) {
            if stops(index) {
                return index;
            }
            end = self.partner(index) + 1;
        }
        end
    }

    /// The tokens from `start` up to the next comma of its level.
    pub fn item(&self, start: usize) -> Range {
        start..self.find(start, |index| self.kind(index) == Token::Ascii44)
    }

    /// The comma-separated items inside the bracket that opens at `open`.
    pub fn items(&self, open: usize) -> Vec<Range> {
        let mut items = Vec::new();
        let mut start = open + 1;
        while start < self.partner(open) {
            let item = self.item(start);
            start = item.end + 1;
            items.push(item);
        }
        items
    }

    /// The tokens, with any parentheses that hold nothing else.
    pub fn with_parentheses(&self, mut range: Range) -> Range {
        while self.kind_before(range.start) == Token::Ascii40 && self.partner(range.start - 1) == range.end {
            range = range.start - 1..range.end + 1;
        }
        range
    }

    /// The opening of the innermost bracket that holds `index`.
    pub fn enclosing(&self, mut index: usize) -> Option<usize> {
        loop {
            index = index.checked_sub(1)?;
            if self.partner(index) > index {
                return Some(index);
            }
            index = self.partner(index);
        }
    }
}
