//! Names a lock or another variable as the source would.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::ids::Tid;
use crate::model::inspection::waits::Variable;
use crate::read::image::{Type, TypeKind};
use crate::read::inspect::Scene;
use crate::read::inspect::values::Object;

const MAX_FRAMES: usize = 32;
/// How many pointers may lie between a variable and what is named through it.
const MAX_POINTERS: u32 = 3;
const MAX_OBJECTS: usize = 2_000;
/// How many addresses are searched for among the threads' variables.
const MAX_SEARCHES: usize = 32;
/// Rust's wrappers, whose members nobody writes. Those of C and C++ have reserved names.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "Arc", "ArcInner", "Rc", "RcInner", "NonNull", "Unique", "Box", "UnsafeCell", "ManuallyDrop", "Mutex", "RwLock", "Condvar",
    "Once", "OnceLock", "LazyLock", "Barrier", "RawMutex", "RawRwLock", "Atomic", "AtomicBool", "AtomicU8", "AtomicU32",
    "AtomicI32", "AtomicU64", "AtomicI64", "AtomicUsize", "AtomicIsize", "AtomicPtr",
];
/// The pointer in one of these leads to many objects, and the source reaches them in another way.
const CONTAINERS: &[&str] =
    &["vector", "deque", "list", "map", "unordered_map", "basic_string", "Vec", "VecDeque", "String", "HashMap"];
/// How the demangler spells the name of a static's guard.
const GUARD_OF_STATIC: [&str; 2] = ["guard variable for ", "{guard variable("];

/// An expression, and the member of the program's own type in which it ends.
#[derive(Clone, Default)]
pub struct Spelling {
    pub text: String,
    pub member: Option<Member>,
    pub is_global: bool,
    /// Whether a member that follows needs an arrow.
    is_pointer: bool,
}

#[derive(Clone, PartialEq)]
pub struct Member {
    /// The name and the size of its struct. C's structs often have no name.
    pub of_struct: (String, Option<u64>),
    pub name: String,
}

/// Remembers each name, since many threads may wait for one lock.
pub struct Namer<'a> {
    scene: &'a Scene<'a>,
    spellings: FxHashMap<u64, Option<Spelling>>,
    searches: usize,
}

fn stem_of(of_type: &Type) -> &str {
    of_type.name().split(['<', '(']).next().unwrap_or_default().rsplit("::").next().unwrap_or_default()
}

/// Whether a type is one of Rust's containers or a part of one, which all take an allocator as their last argument or
/// only wrap one that does. Every container in a program has the same members, so those tell no object from another.
fn is_rusts_container(of_type: &Type) -> bool {
    let stem = stem_of(of_type);
    let has_allocator = of_type.name().ends_with("alloc::alloc::Global>") && !WRAPPERS.contains(&stem);
    let wraps_container = || of_type.wrapped().is_some_and(|only| only.of_type.name().ends_with("Global>"));
    has_allocator || CONTAINERS.contains(&stem) && wraps_container()
}

impl Spelling {
    /// Goes on to a member, which is left out if it is a library's own.
    fn member(mut self, holder: &Type, name: &str) -> Self {
        // Rust calls the members of a tuple `__0` and so on.
        let position = name.strip_prefix("__").filter(|digits| digits.parse::<u8>().is_ok());
        let is_reserved = position.is_none() && matches!(name.as_bytes(), [b'_', b'_' | b'A'..=b'Z', ..]);
        if is_reserved || WRAPPERS.contains(&stem_of(holder)) {
            return self;
        }
        let name = position.unwrap_or(name);
        self.text += if std::mem::take(&mut self.is_pointer) { "->" } else { "." };
        self.text += name;
        self.member = Some(Member { of_struct: (holder.name().into(), holder.size()), name: name.into() });
        self
    }

    /// Goes on to what lies at an offset in an object of this type.
    pub fn within(mut self, of_type: &Type, offset: u64) -> Option<Self> {
        let ((path, _), mut holder) = (of_type.field_at(offset)?, of_type.clone());
        for step in path.replace('[', ".[").split('.').skip(1) {
            if step.starts_with('[') {
                self.text += step;
                holder = if matches!(holder.kind(), TypeKind::Array(_)) { holder.target()? } else { holder };
            } else if !is_rusts_container(&holder)
                && let Some(member) = holder.member(step)
            {
                (self, holder) = (self.member(&holder, step), member.of_type);
            } else {
                break;
            }
        }
        Some(self)
    }

    pub fn of_global(scene: &Scene, address: u64) -> Option<Self> {
        let global = scene.image.global_at(address)?;
        // Of the standard library's own, only the streams mean something to the program's author.
        if global.name.starts_with("std::") && !global.name.starts_with("std::io::") {
            return None;
        }
        let guarded = GUARD_OF_STATIC.iter().find_map(|prefix| global.name.strip_prefix(prefix));
        let text = guarded.map_or(global.name.as_str(), |name| name.strip_suffix(")}").unwrap_or(name)).into();
        let whole = Self { text, is_global: true, ..Self::default() };
        let offset = address - global.address;
        // Without a type, an offset that is small is still within one lock.
        const LARGEST_LOCK: u64 = 56;
        match global.of_type.as_ref().and_then(|of_type| whole.clone().within(of_type, offset)) {
            Some(part) => Some(part),
            None if offset == 0 || global.size <= LARGEST_LOCK || global.name.starts_with("std::") => Some(whole),
            None => Some(Self { text: format!("{}+{offset:#x}", whole.text), ..whole }),
        }
    }
}

impl<'a> Namer<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self { scene, spellings: FxHashMap::from_iter([(0, None)]), searches: 0 }
    }

    /// Names what is at `address` as a global, or else through a variable of the thread that waits for it.
    pub fn variable(&mut self, waiter: Tid, address: u64) -> Variable {
        Variable { address, name: self.spelling(waiter, address).map(|spelling| spelling.text) }
    }

    pub fn spelling(&mut self, waiter: Tid, address: u64) -> Option<Spelling> {
        if let Some(known) = self.spellings.get(&address) {
            return known.clone();
        }
        let scene = self.scene;
        if scene.is_in_runtime(address) {
            return None;
        }
        let spelling = Spelling::of_global(scene, address).or_else(|| {
            self.searches += 1;
            if self.searches > MAX_SEARCHES {
                return None;
            }
            through_variables(scene, scene.index_of(waiter)?, address)
        });
        self.spellings.entry(address).or_insert(spelling).clone()
    }
}

/// Searches outwards from the thread's variables, so that the shortest expression is found. One that ends in a member
/// says more than a bare pointer to the lock, which a helper may have.
fn through_variables(scene: &Scene, thread: usize, address: u64) -> Option<Spelling> {
    let variables = (0..MAX_FRAMES).flat_map(|frame| scene.own_variables(thread, frame));
    let mut pending: VecDeque<_> =
        variables.map(|(text, object)| (Spelling { text, ..Spelling::default() }, object, 0)).collect();
    let (mut seen, mut bare) = (FxHashSet::default(), None);
    for _ in 0..MAX_OBJECTS {
        let Some((spelling, object, pointers)) = pending.pop_front() else { break };
        let of_type = &object.of_type;
        let offset = object
            .address()
            .and_then(|start| address.checked_sub(start))
            .filter(|&offset| Some(offset) < of_type.size());
        if let Some(found) = offset.and_then(|offset| spelling.clone().within(of_type, offset)) {
            if found.member.is_some() {
                return Some(found);
            }
            bare.get_or_insert(found);
            continue;
        }
        match of_type.kind() {
            TypeKind::Pointer if pointers < MAX_POINTERS => {
                let (Ok(target), Some(target_type)) = (object.word(scene.memory, 0), of_type.target()) else {
                    continue;
                };
                // Rust's pointers have names, and need no arrow.
                let is_pointer = !of_type.is_reference() && of_type.name().is_empty();
                if target != 0 && seen.insert((target, target_type.size())) {
                    let spelling = Spelling { is_pointer, member: None, ..spelling };
                    pending.push_back((spelling, Object::at(target, target_type), pointers + 1));
                }
            }
            TypeKind::Struct { has_variants: false }
                if !of_type.is_union() && !CONTAINERS.contains(&stem_of(of_type)) && !is_rusts_container(of_type) =>
            {
                let members = of_type.members().into_iter();
                let leading_on =
                    members.filter(|each| matches!(each.of_type.kind(), TypeKind::Pointer | TypeKind::Struct { .. }));
                pending.extend(
                    leading_on
                        .map(|each| (spelling.clone().member(of_type, &each.name), object.member(each), pointers)),
                );
            }
            _ => {}
        }
    }
    bare
}
