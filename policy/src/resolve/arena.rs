//! Lists whose entries refer to each other by position.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

/// A position in an [`Arena`]. `KIND` keeps one arena's ids out of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const KIND: char>(pub usize);

pub type ItemId = Id<'i'>;
pub type SourceId = Id<'s'>;
pub type CteId = Id<'c'>;

/// A list that only grows, so its ids stay valid.
pub struct Arena<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<const KIND: char, T> Arena<Id<KIND>, T> {
    pub fn next_id(&self) -> Id<KIND> {
        Id(self.0.len())
    }

    pub fn add(&mut self, value: T) -> Id<KIND> {
        self.0.push(value);
        Id(self.0.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id<KIND>, &T)> {
        self.since(Id(0))
    }

    pub fn since(&self, first: Id<KIND>) -> impl Iterator<Item = (Id<KIND>, &T)> {
        self.0.iter().enumerate().skip(first.0).map(|(index, value)| (Id(index), value))
    }
}

#[expect(clippy::indexing_slicing, reason = "ids come from `add`, and nothing is removed")]
impl<const KIND: char, T> Index<Id<KIND>> for Arena<Id<KIND>, T> {
    type Output = T;

    fn index(&self, id: Id<KIND>) -> &T {
        &self.0[id.0]
    }
}

#[expect(clippy::indexing_slicing, reason = "ids come from `add`, and nothing is removed")]
impl<const KIND: char, T> IndexMut<Id<KIND>> for Arena<Id<KIND>, T> {
    fn index_mut(&mut self, id: Id<KIND>) -> &mut T {
        &mut self.0[id.0]
    }
}
