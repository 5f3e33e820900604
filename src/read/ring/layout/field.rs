//! From what a layout file says about a field to where that field is.

use super::file::{Checked, FieldKey, FieldSpec, FieldTable, TypeName, mistake};
use super::shape::{Count, Elements, Shape, content_of, guarded_by};
use crate::model::facts::Value;
use crate::read::image::{Member, Module, ThreadLocals, Type, TypeKind, TypeQuery, Variable};
use crate::read::ring::Source;
use crate::read::target::{Fault, Memory};

/// A variable of the process.
pub struct Global {
    address: u64,
    locals: Option<ThreadLocals>,
    pub of_type: Option<Type>,
}

/// The struct in the process's memory from whose address the offsets of fields count.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub memory: &'a dyn Memory,
    pub address: u64,
    /// The thread pointer of the thread that owns the ring, for thread-local variables.
    pub thread_pointer: Option<u64>,
}

pub struct Field {
    /// The variable from which the field's offsets count, if they do not count from its holder.
    global: Option<Global>,
    /// The offsets of the pointers that are followed on the way.
    hops: Vec<u64>,
    offset: u64,
    pub shape: Shape,
}

/// A field, or a number in the file.
pub enum Number {
    Constant(u64),
    Field(Field),
}

/// Where the names in a layout file are looked up: in the module that has the rings.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub source: &'a Source<'a>,
    pub module: &'a Module,
    /// Whether a field may count from a thread-local variable.
    pub has_thread: bool,
}

impl Global {
    pub fn new(source: &Source, module: &Module, variable: Variable) -> Result<Self, String> {
        let of_type = module.find_type(TypeQuery::Variable(variable));
        if !variable.is_thread_local {
            return Ok(Self { address: variable.address.wrapping_add(module.identity.bias), locals: None, of_type });
        }
        let locals = ThreadLocals::of(module, source.image, source.memory, source.process.arch).ok_or_else(|| {
            format!(
                "the thread-local variables of {} cannot be found without the files of glibc 2.34 or later, or of musl",
                module.name()
            )
        })?;
        Ok(Self { address: variable.address, locals: Some(locals), of_type })
    }

    /// The variable's runtime address. `None` if it is thread-local and the thread has no copy of it.
    pub fn address(&self, memory: &dyn Memory, thread_pointer: Option<u64>) -> Result<Option<u64>, Fault> {
        match (&self.locals, thread_pointer) {
            (None, _) => Ok(Some(self.address)),
            (Some(locals), Some(pointer)) => {
                Ok(locals.start(pointer, memory)?.map(|start| start.wrapping_add(self.address)))
            }
            (Some(_), None) => Ok(None),
        }
    }
}

impl Field {
    pub fn whole(of_type: Option<&Type>) -> Self {
        let (offset, shape) = of_type.map_or((0, Shape::Struct(None)), Shape::of);
        Self { global: None, hops: Vec::new(), offset, shape }
    }

    /// The field's runtime address. `None` if a pointer on the way is null.
    pub fn address(&self, holder: Holder) -> Result<Option<u64>, Fault> {
        let base = self
            .global
            .as_ref()
            .map_or(Ok(Some(holder.address)), |global| global.address(holder.memory, holder.thread_pointer))?;
        let Some(mut address) = base else { return Ok(None) };
        for hop in &self.hops {
            address = holder.memory.read_u64(address.wrapping_add(*hop))?;
            if address == 0 {
                return Ok(None);
            }
        }
        Ok(Some(address.wrapping_add(self.offset)))
    }

    /// How many bytes of its holder it needs at least.
    pub fn reach(&self) -> u64 {
        match self.hops.first() {
            _ if self.global.is_some() => 0,
            Some(pointer) => pointer.saturating_add(8),
            None => self.offset.saturating_add(self.shape.least_size()),
        }
    }

    pub fn value(&self, holder: Holder) -> Result<Option<Value>, Fault> {
        self.address(holder)?.map_or(Ok(None), |address| self.shape.value(holder.memory, address))
    }

    pub fn whole_number(&self, holder: Holder) -> Result<i128, Fault> {
        self.address(holder)?.map_or(Ok(0), |address| self.shape.whole_number(holder.memory, address))
    }

    /// Moves on to a member or an element, through whatever wrappers and pointers are in the way.
    fn step(&mut self, holder: &Type, name: &str) -> Result<Member, String> {
        let (mut inner, mut names) = (holder.clone(), Vec::new());
        for _ in 0..32 {
            // A wrapper's own members, such as a mutex's `data`, must not hide those of what it holds.
            let member = if guarded_by(&inner).is_some() { None } else { inner.member(name) };
            if let Some(member) = member.or_else(|| element(&inner, name)) {
                self.offset = self.offset.wrapping_add(member.offset);
                return Ok(member);
            }
            let own: Vec<String> = inner.members().into_iter().map(|member| member.name).collect();
            // A library's wrapper has names that tell the user nothing.
            if !own.is_empty() && (names.is_empty() || own.len() > 1) {
                names = own;
            }
            inner = match (inner.target(), content_of(&inner)) {
                (Some(target), _) if *inner.kind() == TypeKind::Pointer => {
                    self.hops.push(std::mem::take(&mut self.offset));
                    target
                }
                (_, Some(content)) => {
                    self.offset = self.offset.wrapping_add(content.offset);
                    content.of_type
                }
                (_, None) => break,
            };
        }
        Err(match (inner.kind(), names.is_empty()) {
            (TypeKind::Opaque, _) => {
                format!("the debug information does not define the struct that would hold `{name}`")
            }
            (_, true) => format!("there is no field `{name}`, since what would hold it is no struct"),
            (_, false) => format!("there is no field `{name}`; the fields are {}", names.join(", ")),
        })
    }
}

/// The element of an array that a step of a path names. The path is split at `[`, so the step of `args[2]` is `2]`.
fn element(array: &Type, name: &str) -> Option<Member> {
    let (index, of_type) = (name.strip_suffix(']')?.parse::<u64>().ok()?, array.target()?);
    let TypeKind::Array(lengths) = array.kind() else { return None };
    if !matches!(lengths[..], [Some(length)] if index < length) {
        return None;
    }
    Some(Member { name: name.into(), offset: index.checked_mul(of_type.size()?)?, bits: None, of_type })
}

impl Number {
    pub fn read(&self, holder: Holder) -> Result<u64, Fault> {
        match self {
            Self::Constant(number) => Ok(*number),
            Self::Field(field) => field.whole_number(holder).map(|number| number as u64),
        }
    }
}

impl Scope<'_> {
    pub fn field(&self, key: &FieldKey, holder: Option<&Type>) -> Checked<Field> {
        match key.get_ref() {
            FieldSpec::Table(table) => self.of_table(table, holder).map_err(|message| mistake(key, message)),
            FieldSpec::Constant(number) => {
                Err(mistake(key, format!(r#"write an offset as {{ offset = {number}, type = "u64" }}"#)))
            }
        }
    }

    /// Like `field`, but fails unless `fits` accepts the field's shape. `wanted` describes such shapes for the message.
    pub fn checked(
        &self,
        key: &FieldKey,
        holder: Option<&Type>,
        fits: fn(&Shape) -> bool,
        wanted: &str,
    ) -> Checked<Field> {
        let field = self.field(key, holder)?;
        let members = match &field.shape {
            Shape::Struct(Some(of_type)) => of_type.members().into_iter().map(|member| member.name).collect(),
            _ => Vec::new(),
        };
        let hint =
            if members.is_empty() { String::new() } else { format!("; its own fields are {}", members.join(", ")) };
        if fits(&field.shape) { Ok(field) } else { Err(mistake(key, format!("this field must be {wanted}{hint}"))) }
    }

    pub fn whole_number(&self, key: &FieldKey, holder: Option<&Type>) -> Checked<Field> {
        self.checked(key, holder, Shape::is_whole_number, "an integer or a pointer")
    }

    pub fn value(&self, key: &FieldKey, holder: Option<&Type>) -> Checked<Field> {
        self.checked(key, holder, Shape::is_value, "a number, a pointer, an enum or text")
    }

    pub fn number(&self, key: &FieldKey, holder: Option<&Type>) -> Checked<Number> {
        match key.get_ref() {
            FieldSpec::Constant(number) => Ok(Number::Constant(*number)),
            FieldSpec::Table(_) => self.whole_number(key, holder).map(Number::Field),
        }
    }

    fn global(&self, name: &str) -> Result<Global, String> {
        let found = Some(self.module.variables_called(name)).filter(|found| !found.is_empty());
        match found.unwrap_or_else(|| self.module.hidden_variables_called(name))[..] {
            [(_, variable)] if variable.is_thread_local && !self.has_thread => {
                Err(format!("`{name}` is thread-local, and the symbol of [rings] is not"))
            }
            [(_, variable)] => Global::new(self.source, self.module, variable),
            [] => Err(format!("{} has no variable `{name}`", self.module.name())),
            _ => Err(format!("{} has several variables called `{name}`", self.module.name())),
        }
    }

    fn of_table(&self, table: &FieldTable, holder: Option<&Type>) -> Result<Field, String> {
        if table.length.is_some() && !matches!(table.type_name, Some(TypeName::Chars)) {
            return Err(r#"`length` goes with type = "chars""#.into());
        }
        let global = table.symbol.as_deref().map(|name| self.global(name)).transpose()?;
        let mut of_type = global.as_ref().map_or(holder, |global| global.of_type.as_ref()).cloned();
        let (mut field, mut bits) = (Field { global, ..Field::whole(None) }, None);
        for name in table.field.iter().flat_map(|path| path.split("->").flat_map(|part| part.split(['.', '[']))) {
            let untyped = || {
                format!(
                    "`{name}` cannot be found without its struct's debug information; build with -g, or give an offset"
                )
            };
            let member = field.step(&of_type.ok_or_else(untyped)?, name)?;
            (of_type, bits) = (Some(member.of_type), member.bits);
        }
        field.offset = field.offset.wrapping_add_signed(table.offset.unwrap_or(0));
        let (offset, shape) = match (table.type_name, of_type) {
            (Some(name), _) => (0, Shape::named(name, table.length)?),
            (None, Some(of_type)) if table.offset.is_none() => Shape::of(&of_type),
            (None, _) => return Err("no debug information describes this field, so it needs a `type`".into()),
        };
        (field.offset, field.shape) = (field.offset.wrapping_add(offset), shape);
        match &mut field.shape {
            Shape::Integer(integer) => {
                (integer.shift, integer.width) = bits.unwrap_or((0, integer.width));
                if let Some((shift, width)) = table.bits {
                    if width == 0 || shift.saturating_add(width) > integer.width.min(64) {
                        return Err(format!("`bits` is a shift and a width within the field's {} bits", integer.width));
                    }
                    (integer.shift, integer.width) = (integer.shift + shift, width);
                }
                if let Some(name) = &table.enum_name {
                    let found = self.module.find_type(TypeQuery::Enum(name.rsplit("::").next().unwrap_or(name).into()));
                    let Some(TypeKind::Enum { names, .. }) = found.as_ref().map(Type::kind) else {
                        return Err(format!("the debug information of {} has no enum `{name}`", self.module.name()));
                    };
                    integer.names = Some(names.clone());
                }
            }
            _ if table.bits.is_some() || table.enum_name.is_some() => {
                return Err("`bits` and `enum` need an integer".into());
            }
            _ => {}
        }
        Ok(field)
    }
}

/// The array that a field is, or points to.
pub fn elements_of(shape: &Shape) -> Option<Elements> {
    match shape {
        Shape::Elements(elements) => Some(elements.clone()),
        Shape::Text(bytes) => Some(Elements { pointer: bytes.pointer, count: Count::Unknown, of_type: None }),
        Shape::Pointer(target) => Some(match target.as_ref().map(Shape::of) {
            Some((0, Shape::Elements(array @ Elements { pointer: None, .. }))) => {
                Elements { pointer: Some(0), ..array }
            }
            _ => Elements { pointer: Some(0), count: Count::Unknown, of_type: target.clone() },
        }),
        Shape::Struct(None) => Some(Elements { pointer: None, count: Count::Unknown, of_type: None }),
        _ => None,
    }
}
