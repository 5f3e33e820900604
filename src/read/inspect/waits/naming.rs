//! Names a lock or a condition variable as the source would.

use rustc_hash::FxHashMap;

use crate::model::ids::Tid;
use crate::model::inspection::waits::Variable;
use crate::read::inspect::Scene;
use crate::read::inspect::history::pointers;

/// Remembers each name, since many threads may wait for one lock.
pub struct Namer<'a> {
    scene: &'a Scene<'a>,
    names: FxHashMap<u64, Option<String>>,
}

impl<'a> Namer<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Self {
        Self { scene, names: FxHashMap::from_iter([(0, None)]) }
    }

    /// Names what is at `address` as a global, or else through a pointer variable of the thread that waits for it.
    pub fn variable(&mut self, waiter: Tid, address: u64) -> Variable {
        let scene = self.scene;
        let name = self.names.entry(address).or_insert_with(|| {
            let global = scene.image.global_at(address).map(|global| global.expression_at(address));
            global.or_else(|| through_pointer(scene, waiter, address)).as_deref().map(without_insides)
        });
        Variable { address, name: name.clone() }
    }
}

fn through_pointer(scene: &Scene, waiter: Tid, address: u64) -> Option<String> {
    let thread = scene.process.threads.iter().position(|thread| thread.tid == waiter)?;
    let mut members = pointers::of_thread(scene, thread).into_iter().filter_map(|pointer| pointer.member_at(address));
    members.find(|member| !member.starts_with('_') && !member.contains("->_"))
}

/// Cuts a library's own members off an expression, since `savings.lock._M_mutex` is `savings.lock` to its author.
fn without_insides(expression: &str) -> String {
    let end = ["._M_", ".__"].iter().filter_map(|member| expression.find(member)).min();
    expression[..end.unwrap_or(expression.len())].into()
}
