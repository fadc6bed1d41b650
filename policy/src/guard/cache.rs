//! Verdicts, by everything that they depend on. Refusals are not kept.
//!
//! A statement is looked up by its shape, with each literal reduced to its type. The entry says which
//! literals were lifted; if any were not, a second lookup adds their text.

use std::sync::Arc;

use quick_cache::Weighter;

use super::Context;
use crate::Approved;
use crate::command::Command;
use crate::rewrite::literal_class;
use crate::sql::Tokens;

const CAPACITY_BYTES: u64 = 32 << 20;
const MAX_COMMAND_BYTES: usize = 512;
const SHORTER_THAN_A_TOKEN: usize = 40;
/// Bytes that UTF-8 never uses, so that no text can pass for a separator.
const END: u8 = 0xFF;
const LITERAL: u8 = 0xFE;
const FIXED: u8 = 0xFD;

pub struct Cache(quick_cache::sync::Cache<Box<[u8]>, Entry, ByBytes>);

#[derive(Clone)]
pub enum Verdict {
    Command(Arc<Command>),
    Approved(Arc<Approved>),
}

#[derive(Clone)]
enum Entry {
    Verdict(Verdict),
    /// The tokens whose text the verdict also depends on.
    Fixed(Arc<[usize]>),
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<Box<[u8]>, Entry> for ByBytes {
    fn weight(&self, key: &Box<[u8]>, entry: &Entry) -> u64 {
        let held = match entry {
            Entry::Verdict(Verdict::Approved(approved)) => approved.weight(),
            Entry::Verdict(Verdict::Command(_)) => MAX_COMMAND_BYTES,
            Entry::Fixed(tokens) => size_of_val(&**tokens),
        };
        (128 + key.len() + held) as u64
    }
}

impl Default for Cache {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::with_weighter(4096, CAPACITY_BYTES, ByBytes))
    }
}

impl Cache {
    pub fn get(&self, context: &Context, tokens: &Tokens) -> Option<Verdict> {
        let mut key = shape_key(context, tokens);
        let mut entry = self.0.get(&*key)?;
        if let Entry::Fixed(fixed) = &entry {
            add_fixed(&mut key, fixed, tokens);
            entry = self.0.get(&*key)?;
        }
        if let Entry::Verdict(verdict) = entry { Some(verdict) } else { None }
    }

    pub fn insert(&self, context: &Context, tokens: &Tokens, verdict: Verdict) {
        let literals = (0..tokens.len()).filter(|index| literal_class(tokens, *index).is_some());
        let fixed: Arc<[usize]> = match &verdict {
            Verdict::Approved(approved) => {
                let lifted: foldhash::HashSet<&usize> = approved.lifted.tokens.iter().collect();
                literals.filter(|index| !lifted.contains(index)).collect()
            }
            // A command's literal may be a token, which must not outlive its transaction.
            Verdict::Command(_)
                if (0..tokens.len()).any(|index| tokens.source(index).len() > SHORTER_THAN_A_TOKEN) =>
            {
                return;
            }
            // PREPARE keeps its text, comments and all, which the key does not weigh.
            Verdict::Command(_) if tokens.text.len() > MAX_COMMAND_BYTES => return,
            Verdict::Command(_) => literals.collect(),
        };
        let mut key = shape_key(context, tokens);
        if !fixed.is_empty() {
            self.0.insert(key.as_slice().into(), Entry::Fixed(fixed.clone()));
            add_fixed(&mut key, &fixed, tokens);
        }
        self.0.insert(key.into(), Entry::Verdict(verdict));
    }
}

fn shape_key(context: &Context, tokens: &Tokens) -> Vec<u8> {
    let Context { role, tier, lane, search_path, parameter_types } = *context;
    let mut key = Vec::with_capacity(96 + tokens.text.len() + tokens.len());
    key.extend([tier as u8, lane as u8]);
    key.extend((parameter_types.len() as u32).to_le_bytes());
    key.extend(parameter_types.iter().flat_map(|oid| oid.to_le_bytes()));
    for text in [role, search_path] {
        key.extend(text.as_bytes());
        key.push(END);
    }
    for index in 0..tokens.len() {
        match literal_class(tokens, index) {
            Some(class) => key.extend([LITERAL, class as u8]),
            None => key.extend(tokens.source(index).as_bytes()),
        }
        key.push(END);
    }
    key
}

fn add_fixed(key: &mut Vec<u8>, fixed: &[usize], tokens: &Tokens) {
    for index in fixed {
        key.push(FIXED);
        key.extend((*index as u32).to_le_bytes());
        key.extend(tokens.source(*index).as_bytes());
    }
}
