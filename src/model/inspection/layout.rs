//! Where a word lies in the program's own types. It serves the search for writers, and no bundle stores it.

use super::heap::TypedPointer;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Field {
    /// The structs around it, outermost first. The standard library's are left out.
    pub path: Vec<Level>,
    /// The word's offset in the last of their members, or in an element of that.
    pub within: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Level {
    pub type_name: String,
    pub type_size: u64,
    pub member: String,
}

/// A holder's place in the object that the code reached it through.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub field: Field,
    /// Its offset in the object, and the object's type, with an address of 0.
    pub offset: u64,
    pub object: Option<TypedPointer>,
    /// Whether it points to an object of that same type, as the link of a list or a tree does.
    pub is_link: bool,
    /// The arrays before it in that object: each with its distance from the holder, and its size.
    pub arrays: Vec<(Field, u64, u64)>,
}

impl Field {
    /// Whether both can be the same member. One may be seen from a struct further out than the other.
    pub fn is_same_member(&self, other: &Self) -> bool {
        let mut levels = self.path.iter().rev().zip(other.path.iter().rev()).peekable();
        levels.peek().is_some() && levels.all(|(one, other)| one == other)
    }

    /// Such as `server::config`.
    pub fn name(&self) -> Option<String> {
        let Level { type_name, member, .. } = self.path.last()?;
        Some(if type_name.is_empty() { member.clone() } else { format!("{type_name}::{member}") })
    }
}
