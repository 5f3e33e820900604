//! The target for the walk of glibc's heaps, and for the recorder's history of their blocks.

use super::specimens::paths_in;
use super::stopped::Stopped;
use crate::read::inspect::Scene;

thread_local! {
    /// The specimens that died of their heap.
    static DAMAGED: &'static [Stopped] =
        Vec::leak(paths_in("specimens").iter().filter_map(|folder| Stopped::open(folder, finds_damage)).collect());
}

fn finds_damage(scene: Scene) -> bool {
    let inspection = scene.inspect();
    inspection.heap_damage.is_some() || inspection.bad_release.is_some()
}

pub fn heap(input: &[u8]) {
    DAMAGED.with(|all| Stopped::read_edited(all, input));
}
