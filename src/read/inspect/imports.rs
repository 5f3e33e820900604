//! The names by which code calls other modules. They are known before the loader has bound them.

use rustc_hash::FxHashMap;

use super::Scene;
use super::machine::{Flow, Instruction, Operand};

/// The imports of each module, by its bias.
#[derive(Default)]
pub struct Imports(FxHashMap<u64, FxHashMap<u64, String>>);

impl Imports {
    /// The symbol that a call or a jump reaches through the PLT or the GOT.
    pub fn name_of(&mut self, scene: &Scene, call: &Instruction) -> Option<String> {
        let through_stub = |stub| scene.instructions_from(stub).take(2).find(Instruction::is_indirect_jump);
        let slot = match call.flow {
            Flow::Call(Operand::Constant(stub)) | Flow::Jump(Operand::Constant(stub)) => {
                through_stub(stub)?.memory_operand?
            }
            _ => call.memory_operand?,
        };
        let module = scene.image.module_at(call.address)?;
        let imports = self.0.entry(module.identity.bias);
        let imports = imports.or_insert_with(|| module.binary().map(|binary| binary.imports()).unwrap_or_default());
        imports.get(&module.file_address(slot.fixed()?)).cloned()
    }
}
