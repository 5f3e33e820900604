//! Types, as DWARF describes them.

mod field;
mod find;
mod read;

use std::sync::{Arc, Mutex};

use gimli::{DwTag, constants as dw};
use rustc_hash::FxHashMap;

pub use find::TypeQuery;

use super::dwarf::{DebugInfo, EntryRef};
use crate::base::lock::cached;

/// One type. Typedefs and qualifiers are seen through.
#[derive(Clone)]
pub struct Type {
    types: Arc<Types>,
    node: Arc<Node>,
}

/// A module's DWARF with what has been read of its types, so that a live process is not kept stopped while they are
/// read again.
pub struct Types {
    pub info: DebugInfo,
    nodes: Mutex<FxHashMap<EntryRef, Arc<Node>>>,
    answers: Mutex<FxHashMap<TypeQuery, Option<EntryRef>>>,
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
        is_bool: bool,
    },
    Float,
    Enum {
        is_signed: bool,
        names: Arc<[(i128, String)]>,
    },
    Pointer,
    /// An array, with the length of each dimension where it is known.
    Array(Vec<Option<u64>>),
    /// A struct, a class, a union, or a Rust enum. Only the Rust enum has variants.
    Struct {
        has_variants: bool,
    },
}

#[derive(Default)]
struct Node {
    kind: TypeKind,
    tag: Option<DwTag>,
    name: String,
    /// For a struct that no unit defines, its name with its namespaces.
    declared_as: Option<String>,
    size: Option<u64>,
    /// The type that this one points to, is an array of, or is another name for.
    target: Option<EntryRef>,
    /// For an instance of a template or a generic type, its first type argument.
    first_argument: Option<EntryRef>,
    members: Vec<Member<EntryRef>>,
    variants: Option<Variants<EntryRef>>,
}

/// The cases of a Rust enum.
pub struct Variants<T = Type> {
    /// The member whose value tells the cases apart. An enum with a single case has none.
    pub tag: Option<Member<T>>,
    /// The cases, each with its value of the tag. The case without a value stands for all other values.
    pub cases: Vec<(Option<u64>, Member<T>)>,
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

impl Types {
    pub fn new(info: DebugInfo) -> Arc<Self> {
        Arc::new(Self { info, nodes: Mutex::default(), answers: Mutex::default() })
    }
}

impl Type {
    /// The type at a place, or `void` if there is none.
    pub(super) fn new(types: &Arc<Types>, mut reference: Option<EntryRef>) -> Self {
        for _ in 0..MAX_STEPS {
            let Some(next) = reference else { break };
            let node = cached(&types.nodes, next, |next| Arc::new(read::node(types, next).unwrap_or_default()));
            if node.kind != TypeKind::Alias {
                return Self { types: types.clone(), node };
            }
            reference = node.target.clone();
        }
        Self { types: types.clone(), node: Arc::default() }
    }

    pub(super) fn find(types: &Arc<Types>, query: TypeQuery) -> Option<Self> {
        let reference = cached(&types.answers, query, |query| find::find(&types.info, query))?;
        Some(Self::new(types, Some(reference)))
    }

    fn at(&self, reference: &EntryRef) -> Self {
        Self::new(&self.types, Some(reference.clone()))
    }

    fn with_type(&self, Member { name, offset, bits, of_type }: &Member<EntryRef>) -> Member {
        Member { name: name.clone(), offset: *offset, bits: *bits, of_type: self.at(of_type) }
    }

    /// The qualified name of a struct that is declared and nowhere defined, such as `::std::__cxx11::basic_string<…>`.
    pub fn declared_as(&self) -> Option<&str> {
        self.node.declared_as.as_deref()
    }

    /// Reads and caches the types that showing a value of this one needs, so that a stopped process need not wait for
    /// that.
    pub fn read_ahead(&self) {
        for holder in [self.clone()].into_iter().chain(self.target()) {
            holder.nested_members().for_each(|member| drop((member.of_type.target(), member.of_type.first_argument())));
        }
    }

    pub fn is_union(&self) -> bool {
        self.node.tag == Some(dw::DW_TAG_union_type)
    }

    pub fn is_function(&self) -> bool {
        self.node.tag == Some(dw::DW_TAG_subroutine_type)
    }

    /// Whether it is a C++ reference, whose kind is `Pointer`.
    pub fn is_reference(&self) -> bool {
        matches!(self.node.tag, Some(dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type))
    }

    pub fn variants(&self) -> Option<Variants> {
        let Variants { tag, cases } = self.node.variants.as_ref()?;
        let cases = cases.iter().map(|(value, case)| (*value, self.with_type(case))).collect();
        Some(Variants { tag: tag.as_ref().map(|tag| self.with_type(tag)), cases })
    }

    pub fn kind(&self) -> &TypeKind {
        &self.node.kind
    }

    /// The type's name without its namespace, or an empty string if it has no name.
    pub fn name(&self) -> &str {
        &self.node.name
    }

    pub fn size(&self) -> Option<u64> {
        let (mut inner, mut count) = (self.clone(), 1u64);
        for _ in 0..MAX_STEPS {
            let TypeKind::Array(lengths) = inner.kind() else { break };
            count = lengths.iter().try_fold(count, |count, &length| count.checked_mul(length?))?;
            inner = inner.target()?;
        }
        let size = if *inner.kind() == TypeKind::Pointer { 8 } else { inner.node.size? };
        size.checked_mul(count)
    }

    /// What a pointer points to, or an array holds.
    pub fn target(&self) -> Option<Self> {
        self.node.target.as_ref().map(|target| self.at(target))
    }

    pub fn first_argument(&self) -> Option<Self> {
        self.node.first_argument.as_ref().map(|argument| self.at(argument))
    }

    /// The type's named members, including those of its base classes and anonymous members.
    pub fn members(&self) -> Vec<Member> {
        let (mut members, mut pending) = (Vec::new(), vec![(0, self.clone())]);
        for _ in 0..MAX_STEPS {
            let Some((base, holder)) = pending.pop() else { break };
            for Member { name, offset, bits, of_type } in &holder.node.members {
                let (offset, of_type) = (offset.wrapping_add(base), self.at(of_type));
                if name.is_empty() {
                    pending.push((offset, of_type));
                } else {
                    members.push(Member { name: name.clone(), offset, bits: *bits, of_type });
                }
            }
        }
        members
    }

    /// The member at a path such as `id.tid`, with its offset from the start of this type.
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

    /// False for a struct with nothing in it, such as an allocator, which C++ lays over other members.
    pub fn holds_data(&self) -> bool {
        let is_struct = |of_type: &Self| matches!(of_type.kind(), TypeKind::Struct { .. });
        !is_struct(self) || self.nested_members().any(|inner| !is_struct(&inner.of_type))
    }

    /// The one thing that a wrapper holds, such as `std::atomic`, `std::unique_ptr` or `Cell`.
    pub fn wrapped(&self) -> Option<Member> {
        let mut members = self.members().into_iter().filter(|member| member.of_type.holds_data());
        let (Some(only), None) = (members.next(), members.next()) else { return None };
        // An `Option` counts as a wrapper only if it has no separate tag, as when null stands for `None`.
        let has_tag = *self.kind() == TypeKind::Struct { has_variants: true }
            && only.of_type.members().iter().filter_map(|inner| inner.of_type.size()).sum::<u64>() != self.size()?;
        (!has_tag).then_some(only)
    }
}
