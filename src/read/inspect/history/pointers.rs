//! The pointer variables of a thread's innermost frames, which give names and types to addresses on the heap.

use crate::model::inspection::Holder;
use crate::read::image::{LocalVariable, Location, Type, TypeKind};
use crate::read::inspect::Scene;
use crate::read::unwind::FrameState;

const MAX_FRAMES: usize = 8;

pub struct Pointer {
    pub name: String,
    pub address: u64,
    pub target: Type,
}

fn pointer(scene: &Scene, state: &FrameState, variable: LocalVariable) -> Option<Pointer> {
    let load = |base: Option<u64>, offset| scene.memory.read_u64(base?.wrapping_add_signed(offset)).ok();
    let address = match variable.location {
        Location::Register(number) => state.registers.get(number),
        Location::AtRegister { register, offset } => load(state.registers.get(register), offset),
        Location::AtCfa(offset) => load(state.cfa, offset),
        Location::Other => None,
    };
    Pointer::new(variable, address?)
}

/// The pointer in an expression such as `timer->next`, if that fits an object at `object`. By the time of the fault
/// the pointer's own register may have been reused.
pub fn behind(scene: &Scene, holder: &Holder, object: u64) -> Option<Pointer> {
    let (module, address) = (scene.image.module_at(holder.code_address)?, holder.address?);
    let variables = module.variables_at(module.file_address(holder.code_address)).into_iter();
    let mut pointers = variables.filter_map(|variable| Pointer::new(variable, object));
    pointers.find(|pointer| holder.expression.is_some() && pointer.member_at(address) == holder.expression)
}

/// The types to which the pointer variables at a code address point.
pub fn target_types_at(scene: &Scene, code_address: u64) -> Vec<Type> {
    let Some(module) = scene.own_module_at(code_address) else {
        return Vec::new();
    };
    let variables = module.variables_at(module.file_address(code_address)).into_iter();
    variables.filter_map(|variable| Some(Pointer::new(variable, 0)?.target)).collect()
}

/// The names of the pointer members that lie at `offset` in what the variables at a code address point to.
pub fn members_at(scene: &Scene, code_address: u64, offset: u64) -> Vec<String> {
    let fields = target_types_at(scene, code_address).into_iter().filter_map(|target| target.field_at(offset));
    let pointers = fields.filter(|(_, field)| *field.kind() == TypeKind::Pointer);
    pointers.filter_map(|(path, _)| Some(path.strip_prefix('.')?.into())).collect()
}

/// The pointer variables of a thread's frames outside the C and C++ runtimes, innermost first. `thread` is an index among the
/// process's threads.
pub fn of_thread(scene: &Scene, thread: usize) -> Vec<Pointer> {
    let unwound = &scene.stacks[thread];
    let frames = unwound.stack.frames.iter().zip(&unwound.states);
    let frames =
        frames.filter(|(frame, _)| !scene.is_interpreters(frame.code_address())).filter_map(|(frame, state)| {
            let module = scene.own_module_at(frame.code_address())?;
            Some((module.variables_at(module.file_address(frame.code_address())), state))
        });
    let of_frame = |(variables, state): (Vec<LocalVariable>, _)| {
        variables.into_iter().filter_map(move |variable| pointer(scene, state, variable))
    };
    frames.take(MAX_FRAMES).flat_map(of_frame).collect()
}

impl Pointer {
    fn new(variable: LocalVariable, address: u64) -> Option<Self> {
        if *variable.of_type.kind() != TypeKind::Pointer {
            return None;
        }
        let target = variable.of_type.target()?;
        Some(Self { name: variable.name, address, target })
    }

    /// An expression such as `account->lock` for the member at `address`, if the pointer's target has a member there.
    pub fn member_at(&self, address: u64) -> Option<String> {
        let (path, _) = self.target.field_at(address.checked_sub(self.address)?)?;
        Some(format!("{}->{}", self.name, path.strip_prefix('.')?))
    }
}
