//! Spells a register or a memory operand as the source would, from debug information and symbols.

use super::origin::{Point, Trail};
use crate::read::image::{LocalVariable, Location, Type, TypeKind};
use crate::read::inspect::Scene;
use crate::read::inspect::layout::is_reserved;
use crate::read::inspect::machine::Address;
use crate::read::target::Registers;
use crate::read::unwind::FrameState;

#[derive(Clone)]
pub struct Named {
    /// The value as source code would spell it, such as `session->peer`.
    pub expression: String,
    pub of_type: Option<Type>,
    pub is_global: bool,
    /// Whether the expression is an object that has the value somewhere within.
    pub is_container: bool,
    /// Which of the functions at the instruction it belongs to: 0 for the innermost inlined one, and so on outwards.
    pub inline_depth: u32,
    /// The type of the object that it is a member of, and its offset there.
    pub owner: Option<(Type, u64)>,
}

/// A path such as `.name._M_dataplus._M_p`, up to the first member that is a library's.
fn without_reserved(path: &str) -> &str {
    &path[..path.match_indices('.').map(|(at, _)| at).find(|&at| is_reserved(&path[at + 1..])).unwrap_or(path.len())]
}

/// Whether a path, once cut by `without_reserved`, names more than the value that was found at its end. That is so for
/// a library's object other than a shared pointer, and for a union, at which a path ends early.
fn names_container(path: &str, found: &Type) -> bool {
    let hidden = &path[without_reserved(path).len()..];
    let is_aggregate = matches!(found.kind(), TypeKind::Struct { .. } | TypeKind::Opaque) && found.size() != Some(8);
    !["", "._M_ptr", ".__ptr_"].contains(&hidden) || is_aggregate || found.is_union()
}

impl Named {
    fn of_variable(variable: LocalVariable) -> Self {
        Self {
            expression: variable.name,
            of_type: Some(variable.of_type),
            is_global: false,
            is_container: false,
            inline_depth: variable.function as u32,
            owner: None,
        }
    }

    /// Adds a cast if only the low `size` bytes of an integer were used, since what is true of them may not be of the
    /// whole.
    pub fn cut_to(self, size: usize) -> Self {
        let is_wider = |of_type: &Type| {
            matches!(of_type.kind(), TypeKind::Integer { .. }) && of_type.size().is_some_and(|own| own > size as u64)
        };
        if self.of_type.as_ref().is_some_and(is_wider) {
            Self { expression: format!("(int{}_t){}", 8 * size, self.expression), of_type: None, ..self }
        } else {
            self
        }
    }

    pub fn is_pointer(&self) -> bool {
        self.of_type.as_ref().is_some_and(|of_type| *of_type.kind() == TypeKind::Pointer)
    }

    /// The memory operand of an instruction, by the pointer in its base register.
    pub fn through(memory: Address, base: &Trail, index: Option<&Trail>) -> Option<Self> {
        let (pointer, added) = base.first_name(Self::is_pointer)?;
        let target = pointer.of_type.as_ref()?.target()?;
        let size = target.size().filter(|&size| size > 0)?;
        let scale = memory.scale;
        // A compiler may add part of a member's offset to the index.
        let index_name = index.and_then(|index| index.first_name(|_| true));
        let in_index = index_name.map_or(0, |(_, added)| added.wrapping_mul(scale));
        let offset = memory.displacement.wrapping_add(added).wrapping_add(in_index) as i64;
        let subscript = |step: u64| match index_name {
            Some((name, _)) if step == scale => name.expression.as_str(),
            _ => "…",
        };
        let (element, within) = (offset.div_euclid(size as i64), offset.rem_euclid(size as i64) as u64);
        let (path, of_type) = target.field_at(within)?;
        let is_container = names_container(&path, &of_type);
        let (name, path) = (&pointer.expression, without_reserved(&path));
        let name = if name.starts_with('*') { format!("({name})") } else { name.clone() };
        let expression = match (index, element, path.strip_prefix('.')) {
            // The index runs over an array within the object.
            (Some(_), 0, Some(member)) if member.contains('[') => {
                let (before, after) = (&member[..member.rfind('[')?], &member[member.rfind(']')?..]);
                let step = if after == "]" && member.ends_with("[0]") { of_type.size()? } else { 0 };
                format!("{name}->{before}[{}{after}", subscript(step))
            }
            // An index into some other member cannot be told from an index over whole objects.
            (Some(_), _, Some(_)) if scale != size => return None,
            (Some(_), 0, _) => format!("{name}[{}]{path}", subscript(size)),
            (Some(_), ..) => format!("{name}[…]{path}"),
            (None, 0, Some(member)) => format!("{name}->{member}"),
            (None, 0, None) if path.is_empty() => format!("*{name}"),
            (None, 0, None) => format!("(*{name}){path}"),
            // Beyond the end of a struct is more often a derived class or a trailing array than its neighbour.
            (None, ..) if matches!(target.kind(), TypeKind::Struct { .. }) => return None,
            (None, -1024..1024, _) => format!("{name}[{element}]{path}"),
            (None, ..) => format!("{name}[…]{path}"),
        };
        Some(Self {
            expression,
            of_type: Some(of_type),
            is_global: false,
            is_container,
            inline_depth: pointer.inline_depth,
            owner: Some((target, within)),
        })
    }
}

impl Trail {
    /// The latest fitting name that the value had in the function at hand, and what has been added to it since.
    fn first_name(&self, fits: impl Fn(&Named) -> bool) -> Option<(&Named, u64)> {
        let own = self.stops.iter().take_while(|stop| !stop.is_in_caller);
        own.filter_map(|stop| Some((stop.named.as_ref()?, stop.added))).find(|(named, _)| fits(named))
    }
}

impl Scene<'_> {
    /// The variables in scope at a runtime address. Those of the C and C++ libraries are passed over: they mean nothing
    /// to the user, and take long to load.
    pub(in crate::read::inspect) fn variables_at(&self, code_address: u64) -> Vec<LocalVariable> {
        let module = self.own_module_at(code_address);
        module.map(|module| module.variables_at(module.file_address(code_address))).unwrap_or_default()
    }

    pub(super) fn variable_in_register(&self, code_address: u64, register: u16) -> Option<Named> {
        let location = Location::Register(register);
        let there = self.variables_at(code_address).into_iter().filter(|variable| variable.location == location);
        let best = there
            .min_by_key(|variable| (is_reserved(&variable.name), variable.name == "this" || variable.name == "self"));
        best.map(Named::of_variable)
    }

    /// The local variable at an address of a running frame, such as `line[4]`.
    pub(in crate::read::inspect) fn variable_of_frame(&self, code: u64, state: &FrameState, at: u64) -> Option<String> {
        let name = self.local_at(code, state.cfa, &state.registers, at)?.expression;
        Some(name.strip_suffix("[0]").unwrap_or(&name).into())
    }

    pub(super) fn variable_in_frame(&self, point: &Point, address: u64) -> Option<Named> {
        self.local_at(point.instruction().address, point.cfa, &point.registers, address)
    }

    fn local_at(&self, code_address: u64, cfa: Option<u64>, registers: &Registers, address: u64) -> Option<Named> {
        self.variables_at(code_address).into_iter().find_map(|variable| {
            let start = match variable.location {
                Location::AtCfa(offset) => cfa?.wrapping_add_signed(offset),
                Location::AtRegister { register, offset } => registers.get(register)?.wrapping_add_signed(offset),
                Location::Register(_) | Location::Other => return None,
            };
            let offset = address.checked_sub(start).filter(|&offset| Some(offset) < variable.of_type.size())?;
            let (path, of_type) = variable.of_type.field_at(offset)?;
            let expression = format!("{}{}", variable.name, without_reserved(&path));
            let is_container = names_container(&path, &of_type);
            Some(Named { expression, of_type: Some(of_type), is_container, ..Named::of_variable(variable) })
        })
    }

    pub(in crate::read::inspect) fn global_named(&self, address: u64) -> Option<Named> {
        let global = self.image.global_at(address)?;
        let field = global.of_type.as_ref().and_then(|of_type| of_type.field_at(address - global.address));
        let expression = without_reserved(&global.expression_at(address)).into();
        let is_container = match &field {
            Some((path, of_type)) => names_container(path, of_type),
            // With no type, any other place in the global is spelled with its offset.
            None => address == global.address && global.size > 8,
        };
        Some(Named {
            expression,
            of_type: field.map(|(_, of_type)| of_type),
            is_global: true,
            is_container,
            inline_depth: 0,
            owner: global.of_type.map(|of_type| (of_type, address - global.address)),
        })
    }
}
