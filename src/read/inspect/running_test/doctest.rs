//! The running case of doctest.
//!
//! A global leads to its state, and one of the state's members to the case. Which one differs between versions, so the
//! case is known by its pointer to one of the functions that `TEST_CASE` makes.

use crate::base::bytes::words;
use crate::read::image::Module;
use crate::read::inspect::Scene;

pub const NAMESPACE: &str = "_ZN7doctest";
const STATE: &str = "_ZN7doctest6detail4g_csE";
const STATE_SEARCHED: usize = 256;
const CASE_SIZE: usize = 112;
/// The case's name follows its file, which takes three words, and its line.
const INDEX_OF_NAME: usize = 4;
const MAX_NAME: usize = 1024;

pub fn running_case(scene: &Scene, module: &Module) -> Option<String> {
    let state = scene.memory.read_u64(module.variables(STATE).first()?.wrapping_add(module.identity.bias)).ok()?;
    words(&scene.memory.read(state, STATE_SEARCHED).ok()?).find_map(|member| name_of_case(scene, member))
}

fn name_of_case(scene: &Scene, case: u64) -> Option<String> {
    let members: Vec<u64> = words(&scene.memory.read(case, CASE_SIZE).ok()?).collect();
    let is_body = |&address: &u64| scene.image.symbols_at(address).iter().any(|name| name.contains("DOCTEST_ANON_"));
    if !members[INDEX_OF_NAME..].iter().any(is_body) {
        return None;
    }
    String::from_utf8(scene.memory.read_c_string(members[INDEX_OF_NAME], MAX_NAME).ok()?).ok()
}
