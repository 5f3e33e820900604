//! The places in the program's code that use what a thread waits for. With the rings they tell who last touched it, and
//! who could end the wait, at no cost to the recorder.

use std::cell::OnceCell;

use super::primitives::{ATOMIC, Primitive};
use super::way_in::{Inlined, first_match, scoped_name};
use crate::base::runtime_code::is_standard_library;
use crate::base::short_name::short_name;
use crate::model::inspection::loops::Use;
use crate::read::image::demangle;
use crate::read::inspect::Scene;
use crate::read::inspect::imports::Imports;
use crate::read::inspect::machine::follows_values;
use crate::read::inspect::spelling::Spelling;
use crate::read::inspect::writers::arguments::{Target, Targets};

/// How many functions are searched for calls and for stores, those that ran last first.
const MAX_FOR_CALLS: usize = 1024;
const MAX_FOR_STORES: usize = 128;
const MAX_CALLS: usize = 20_000;
const MAX_USES: usize = 64;
/// The first argument of these is a number, a guard to construct, or the place for the result.
const OBJECT_COMES_SECOND: &[&str] = &[
    "syscall",
    "std::lock_guard::lock_guard",
    "std::*_lock::*_lock",
    "std::sync::*Mutex::lock",
    "std::sync::*Mutex::try_lock",
    "std::sync::*RwLock::read",
    "std::sync::*RwLock::write",
    "std::sync::*Condvar::wait*",
];

/// A call that the program's own code makes into a library.
struct LibraryCall {
    address: u64,
    /// The entry of the function that makes it.
    function: u64,
    /// The callee, and then the library's functions that are inlined at the call.
    names: Vec<String>,
}

pub struct Uses<'a> {
    scene: &'a Scene<'a>,
    functions: Vec<u64>,
    calls: OnceCell<Vec<LibraryCall>>,
    targets: Targets<'a>,
}

/// What a use must be of.
pub enum Sought<'a> {
    Object(Option<&'a Spelling>),
    /// Any other member of the same struct, as a condition variable's mutex usually is.
    Beside(Option<&'a Spelling>),
}

/// An array's elements count as one object.
fn without_indices(text: &str) -> String {
    text.split(['[', ']']).step_by(2).collect::<Vec<_>>().join("[]")
}

impl Sought<'_> {
    /// `None` if too little is known to tell.
    fn is(&self, used: &Spelling) -> Option<bool> {
        let (Self::Object(sought) | Self::Beside(sought)) = *self;
        let sought = sought.filter(|sought| sought.is_global || sought.member.is_some())?;
        Some(match (self, &sought.member, &used.member) {
            (Self::Object(_), ..) if sought.is_global && used.is_global => {
                without_indices(&sought.text) == without_indices(&used.text)
            }
            (Self::Object(_), one, other) => one == other,
            (Self::Beside(_), Some(one), Some(other)) => one.of_struct == other.of_struct,
            (Self::Beside(_), None, None) => return None,
            (Self::Beside(_), ..) => false,
        })
    }
}

impl<'a> Uses<'a> {
    /// `functions` are the entries of those to search.
    pub fn new(scene: &'a Scene<'a>, mut functions: Vec<u64>) -> Self {
        functions.truncate(if follows_values(scene.process.arch) { MAX_FOR_CALLS } else { 0 });
        Self { scene, functions, calls: OnceCell::new(), targets: Targets::new(scene) }
    }

    /// The calls of a primitive's functions, but those that are known to be on another object.
    pub fn calls_of(&mut self, primitive: &Primitive, sought: Sought) -> Vec<Use> {
        let (mut uses, calls) = (Vec::new(), self.calls.get_or_init(|| library_calls(self.scene, &self.functions)));
        // Inlined code makes other calls too, whose arguments say nothing of the object.
        let is_given_object =
            |call: &LibraryCall| call.names[0] == "syscall" || primitive.use_among(&call.names[..1]).is_some();
        let calls: Vec<_> = calls.iter().filter_map(|call| Some((call, primitive.use_among(&call.names)?))).collect();
        for &(call, (name, can_end_wait)) in &calls {
            let is_same_use = |(other, (other_name, _)): &(&LibraryCall, (&String, _))| {
                other.function == call.function && *other_name == name
            };
            let targets = if is_given_object(call) {
                let position = usize::from(first_match(&call.names[..1], OBJECT_COMES_SECOND).is_some());
                self.targets.of_argument(call.address, position)
            } else if calls.iter().any(|other| is_same_use(other) && is_given_object(other.0)) {
                continue;
            } else {
                Vec::new()
            };
            let used = targets.into_iter().find_map(|target| spelling_of(self.scene, target));
            let object = match used.as_ref().and_then(|used| Some((used, sought.is(used)?))) {
                Some((used, true)) => Some(name_of(used)),
                Some((_, false)) => continue,
                None => None,
            };
            uses.push(Use { code_address: call.address, call: Some(short_name(name)), object, can_end_wait });
            if uses.len() == MAX_USES {
                break;
            }
        }
        uses
    }

    /// The stores to a word, and the atomic operations that may be on it.
    pub fn stores_to(&mut self, object: Option<&Spelling>) -> Vec<Use> {
        let (scene, sought) = (self.scene, Sought::Object(object));
        let is_own = |entry: &&u64| {
            scene.image.symbols_at(**entry).first().is_some_and(|name| !is_standard_library(&demangle(name), None))
        };
        let stores =
            self.functions.iter().filter(is_own).take(MAX_FOR_STORES).flat_map(|&entry| self.targets.of_stores(entry));
        let as_use = |(code_address, targets): (u64, Vec<Target>)| {
            let used: Vec<Spelling> = targets.into_iter().filter_map(|target| spelling_of(scene, target)).collect();
            let (call, object) = match used.iter().find(|used| sought.is(used) == Some(true)) {
                Some(used) => (None, Some(name_of(used))),
                None if used.iter().all(|used| sought.is(used).is_none()) => {
                    (Some(atomic_operation_at(scene, code_address)?), None)
                }
                None => return None,
            };
            Some(Use { code_address, call, object, can_end_wait: true })
        };
        let mut uses: Vec<Use> = stores.filter_map(as_use).take(MAX_USES).collect();
        uses.extend(self.calls_of(&ATOMIC, sought));
        uses
    }
}

fn atomic_operation_at(scene: &Scene, address: u64) -> Option<String> {
    let module = scene.image.module_at(address)?;
    let inlined = Inlined::of(scene, address, module.source_frames(&[module.file_address(address)]).pop()?);
    if !inlined.has_own_code {
        return None;
    }
    Some(short_name(ATOMIC.use_among(&inlined.names)?.0))
}

/// `None` unless it is a global, or a member of one of the program's own types.
fn spelling_of(scene: &Scene, target: Target) -> Option<Spelling> {
    match target {
        Target::Fixed(address) => Spelling::of_global(scene, address),
        Target::Within(of_type, offset) => {
            Spelling::default().within(&of_type, offset).filter(|part| part.member.is_some())
        }
    }
}

/// Such as `pool.lock` for a global, and `Pool::lock` for that member of any object.
fn name_of(used: &Spelling) -> String {
    match &used.member {
        Some(member) if !used.is_global && member.of_struct.0.starts_with(char::is_alphabetic) => {
            format!("{}::{}", short_name(&member.of_struct.0), member.name)
        }
        Some(member) if !used.is_global && member.name.starts_with(char::is_numeric) => format!(".{}", member.name),
        Some(member) if !used.is_global => member.name.clone(),
        _ => without_indices(&used.text),
    }
}

fn library_calls(scene: &Scene, functions: &[u64]) -> Vec<LibraryCall> {
    let (mut found, mut imports, mut count) = (Vec::new(), Imports::default(), 0);
    for &entry in functions {
        let (Some(code), Some(module)) = (scene.code_around(entry), scene.image.module_at(entry)) else { continue };
        // What only an exception reaches is no use by the program.
        let reached = code.reached_avoiding(code.index_of(code.entry), &[]);
        let exits = code
            .instructions
            .iter()
            .enumerate()
            .filter(|(index, each)| reached.contains(index) && (each.is_call() || code.may_jump_out(*index)));
        let exits: Vec<_> = exits.map(|(_, each)| each).collect();
        let addresses: Vec<u64> = exits.iter().map(|each| module.file_address(each.address)).collect();
        for (exit, functions) in exits.iter().zip(module.source_frames(&addresses)) {
            let inlined = Inlined::of(scene, exit.address, functions);
            if inlined.has_own_code {
                let callee =
                    imports.name_of(scene, exit).or_else(|| Some((*scene.symbols_of_target(exit).first()?).into()));
                let names = [scoped_name(&callee.unwrap_or_default())].into_iter().chain(inlined.names).collect();
                found.push(LibraryCall { address: exit.address, function: entry, names });
            }
        }
        count += exits.len();
        if count > MAX_CALLS {
            break;
        }
    }
    found
}
