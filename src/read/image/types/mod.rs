//! Types, as DWARF describes them.

mod read;

use std::sync::Arc;

pub use read::{TypeQuery, read};

/// One type of a graph that is read once. Typedefs and qualifiers are seen through.
#[derive(Clone)]
pub struct Type {
    graph: Arc<[Node]>,
    index: usize,
}

#[derive(Clone, Default, PartialEq)]
pub enum TypeKind {
    /// `void`, a function, or a struct that is only declared.
    #[default]
    Opaque,
    Alias,
    Integer {
        is_signed: bool,
        is_char: bool,
    },
    Float,
    Enum {
        is_signed: bool,
        names: Arc<[(i128, String)]>,
    },
    Pointer,
    /// With the length of each dimension, where it is known.
    Array(Vec<Option<u64>>),
    /// Or a union, or a Rust enum.
    Struct {
        has_variants: bool,
    },
}

#[derive(Default)]
struct Node {
    kind: TypeKind,
    name: String,
    size: Option<u64>,
    /// What it points to, holds, or is another name for.
    target: Option<usize>,
    /// That of a template.
    first_argument: Option<usize>,
    members: Vec<Member<usize>>,
}

#[derive(Clone)]
pub struct Member<T = Type> {
    /// Empty for a base class and for an anonymous struct or union.
    pub name: String,
    pub offset: u64,
    /// For a bit field: how far it is shifted, and its width.
    pub bits: Option<(u32, u32)>,
    pub of_type: T,
}

/// Bounds every walk, since damaged DWARF can have cycles.
const MAX_STEPS: usize = 256;

impl Type {
    fn at(&self, mut index: usize) -> Self {
        for _ in 0..MAX_STEPS {
            match self.graph[index] {
                Node { kind: TypeKind::Alias, target: Some(target), .. } => index = target,
                _ => break,
            }
        }
        Self { graph: self.graph.clone(), index }
    }

    fn node(&self) -> &Node {
        &self.graph[self.index]
    }

    pub fn kind(&self) -> &TypeKind {
        &self.node().kind
    }

    /// Without its namespace, and empty if it has none.
    pub fn name(&self) -> &str {
        &self.node().name
    }

    pub fn size(&self) -> Option<u64> {
        let (mut inner, mut count) = (self.clone(), 1u64);
        for _ in 0..MAX_STEPS {
            let TypeKind::Array(lengths) = inner.kind() else { break };
            count = lengths.iter().try_fold(count, |count, &length| count.checked_mul(length?))?;
            inner = inner.target()?;
        }
        let size = if *inner.kind() == TypeKind::Pointer { 8 } else { inner.node().size? };
        size.checked_mul(count)
    }

    /// What a pointer points to, or an array holds.
    pub fn target(&self) -> Option<Self> {
        self.node().target.map(|target| self.at(target))
    }

    pub fn first_argument(&self) -> Option<Self> {
        self.node().first_argument.map(|argument| self.at(argument))
    }

    /// With those of its base classes and anonymous members.
    pub fn members(&self) -> Vec<Member> {
        let (mut members, mut pending) = (Vec::new(), vec![(0, self.clone())]);
        for _ in 0..MAX_STEPS {
            let Some((base, holder)) = pending.pop() else { break };
            for Member { name, offset, bits, of_type } in &holder.node().members {
                let (offset, of_type) = (offset.wrapping_add(base), self.at(*of_type));
                match name.is_empty() {
                    true => pending.push((offset, of_type)),
                    false => members.push(Member { name: name.clone(), offset, bits: *bits, of_type }),
                }
            }
        }
        members
    }

    /// Such as `id.tid`, with its offset from the start of this type.
    pub fn member(&self, path: &str) -> Option<Member> {
        let whole = Member { name: String::new(), offset: 0, bits: None, of_type: self.clone() };
        path.split('.').try_fold(whole, |holder, wanted| {
            let member = holder.of_type.members().into_iter().find(|member| member.name == wanted)?;
            Some(Member { offset: holder.offset.wrapping_add(member.offset), ..member })
        })
    }

    /// The nearest member with one of these names, however deep it lies.
    pub fn find_member(&self, names: &[&str]) -> Option<Member> {
        self.nested_members().find(|member| names.contains(&member.name.as_str()))
    }

    fn nested_members(&self) -> impl Iterator<Item = Member> {
        let mut queue = std::collections::VecDeque::from(self.members());
        let next = move || {
            let member = queue.pop_front()?;
            let inner = member.of_type.members().into_iter();
            queue.extend(inner.map(|inner| Member { offset: member.offset.wrapping_add(inner.offset), ..inner }));
            Some(member)
        };
        std::iter::from_fn(next).take(MAX_STEPS)
    }

    /// The one thing that a wrapper holds, such as `std::atomic`, `std::unique_ptr` or `Cell`.
    pub fn wrapped(&self) -> Option<Member> {
        let is_struct = |of_type: &Self| matches!(of_type.kind(), TypeKind::Struct { .. });
        let holds_data = |member: &Member| {
            !is_struct(&member.of_type) || member.of_type.nested_members().any(|inner| !is_struct(&inner.of_type))
        };
        let mut members = self.members().into_iter().filter(holds_data);
        let only = members.next().filter(|_| members.next().is_none())?;
        // An `Option` is its content only where null stands for `None`.
        let has_tag = *self.kind() == TypeKind::Struct { has_variants: true }
            && only.of_type.members().iter().filter_map(|inner| inner.of_type.size()).sum::<u64>() != self.size()?;
        (!has_tag).then_some(only)
    }
}
