//! What a field holds, and how its bytes become a value.

use std::sync::Arc;

use super::file::TypeName;
use crate::base::bytes::Fields;
use crate::base::limits::MAX_TEXT;
use crate::model::facts::Value;
use crate::read::image::{Member, Type, TypeKind};
use crate::read::target::{Fault, Memory};

#[derive(Clone)]
pub enum Shape {
    Integer(Integer),
    Float {
        size: usize,
    },
    /// A word of seconds, and then a word that counts fractions of a second, of which `parts` make a whole one.
    Timespec {
        parts: u64,
    },
    /// An address of code.
    Code,
    Pointer(Option<Type>),
    /// Text: the characters of an array, up to a NUL if there is one.
    Text(Elements),
    Elements(Elements),
    Struct(Option<Type>),
}

#[derive(Clone)]
pub struct Integer {
    pub shift: u32,
    pub width: u32,
    pub is_signed: bool,
    pub names: Option<Arc<[(i128, String)]>>,
}

/// An array, wherever it is kept.
#[derive(Clone)]
pub struct Elements {
    /// The offset of the pointer to the elements, or `None` if they lie in place.
    pub pointer: Option<u64>,
    pub count: Count,
    pub of_type: Option<Type>,
}

#[derive(Clone, Copy)]
pub enum Count {
    Unknown,
    Fixed(u64),
    /// The offset of the word that holds the number of elements.
    Length(u64),
    /// The offset of a pointer past the last element.
    End(u64),
}

impl Integer {
    fn of(size: u64, is_signed: bool) -> Self {
        Self { shift: 0, width: size.min(16) as u32 * 8, is_signed, names: None }
    }

    pub fn read(&self, memory: &dyn Memory, address: u64) -> Result<i128, Fault> {
        let (shift, width) = (self.shift.min(63), self.width.clamp(1, 64));
        let bytes = memory.read(address, (shift + width).div_ceil(8) as usize)?;
        let top = bytes.iter().rev().fold(0, |high, &byte| high << 8 | u128::from(byte)) << (128 - shift - width);
        Ok(if self.is_signed { top as i128 >> (128 - width) } else { (top >> (128 - width)) as i128 })
    }
}

impl Elements {
    /// The address of the first element, and the number of elements if that is known.
    pub fn read(&self, memory: &dyn Memory, address: u64, size: u64) -> Result<(u64, Option<u64>), Fault> {
        let word = |offset: u64| memory.read_u64(address.wrapping_add(offset));
        let start = self.pointer.map_or(Ok(address), word)?;
        let count = match self.count {
            Count::Unknown => None,
            Count::Fixed(count) => Some(count),
            Count::Length(offset) => Some(word(offset)?),
            Count::End(offset) => word(offset)?.wrapping_sub(start).checked_div(size),
        };
        Ok((start, count))
    }

    /// The elements of a vector, string or slice of the standard libraries of C++ and Rust.
    fn of_container(holder: &Type) -> Option<Self> {
        let offset = |names: &[&str]| holder.find_member(names).map(|member| member.offset);
        let (pointer, count) = match holder.name().split('<').next()? {
            "vector" => (offset(&["_M_start", "__begin_"]), Count::End(offset(&["_M_finish", "__end_"])?)),
            "basic_string" => (offset(&["_M_p"]), Count::Length(offset(&["_M_string_length"])?)),
            "basic_string_view" => (offset(&["_M_str", "__data_"]), Count::Length(offset(&["_M_len", "__size_"])?)),
            "Vec" => (offset(&["pointer"]), Count::Length(holder.member("len")?.offset)),
            _ => {
                let (pointer, length) = (holder.member("data_ptr")?, holder.member("length")?);
                let (count, of_type) = (Count::Length(length.offset), pointer.of_type.target());
                return Some(Self { pointer: Some(pointer.offset), count, of_type });
            }
        };
        let of_type = holder.first_argument().or_else(|| holder.find_member(&["_M_p"])?.of_type.target());
        Some(Self { pointer: Some(pointer?), count, of_type })
    }

    fn into_shape(self) -> Shape {
        match self.of_type.as_ref().map(Type::kind) {
            Some(TypeKind::Integer { is_char: true, .. }) => Shape::Text(self),
            _ => Shape::Elements(self),
        }
    }
}

/// What a standard library's wrapper holds beside its own bookkeeping. `Storage` is that of `thread_local!`.
pub fn guarded_by(holder: &Type) -> Option<Member> {
    let beside = |own: &str, content: &str| holder.member(own).and(holder.member(content));
    match holder.name().split_once('<')?.0 {
        "shared_ptr" => holder.find_member(&["_M_ptr", "__ptr_"]),
        "RefCell" => beside("borrow", "value"),
        "Storage" => beside("state", "value").or_else(|| beside("state", "val")),
        "OnceLock" => beside("once", "value"),
        "Mutex" | "RwLock" => beside("poison", "data"),
        "ArcInner" => beside("strong", "data"),
        _ => None,
    }
}

/// The member that a smart pointer, an atomic or a cell wraps.
pub fn content_of(holder: &Type) -> Option<Member> {
    guarded_by(holder).or_else(|| holder.wrapped())
}

impl Shape {
    pub fn named(name: TypeName, length: Option<u64>) -> Result<Self, &'static str> {
        use TypeName::*;
        let elements = |pointer, count| Elements { pointer, count, of_type: None };
        let integer = |size| Self::Integer(Integer::of(size, matches!(name, I8 | I16 | I32 | I64)));
        Ok(match name {
            U8 | I8 => integer(1),
            U16 | I16 => integer(2),
            U32 | I32 => integer(4),
            U64 | I64 => integer(8),
            F32 => Self::Float { size: 4 },
            F64 => Self::Float { size: 8 },
            Timespec => Self::Timespec { parts: 1_000_000_000 },
            Pointer => Self::Pointer(None),
            Code => Self::Code,
            String => Self::Text(elements(Some(0), Count::Unknown)),
            Chars => Self::Text(elements(None, Count::Fixed(length.ok_or("`chars` needs a `length`")?))),
            Inline => Self::Struct(None),
            Vector => Self::Elements(elements(Some(0), Count::End(8))),
        })
    }

    /// The shape of a type, seen through any wrappers, and the offset within the type of what they hold.
    pub fn of(outer: &Type) -> (u64, Self) {
        let (mut offset, mut inner) = (0u64, outer.clone());
        for _ in 0..32 {
            if let Some(shape) = Self::of_plain(&inner) {
                return (offset, shape);
            }
            let Some(content) = content_of(&inner) else { break };
            (offset, inner) = (offset.wrapping_add(content.offset), content.of_type);
        }
        (0, Self::Struct(Some(outer.clone())))
    }

    fn of_plain(plain: &Type) -> Option<Self> {
        let (size, of_type) = (plain.size().unwrap_or(0), plain.target());
        Some(match plain.kind() {
            TypeKind::Integer { is_signed, .. } => Self::Integer(Integer::of(size, *is_signed)),
            TypeKind::Enum { is_signed, names } => {
                Self::Integer(Integer { names: Some(names.clone()), ..Integer::of(size, *is_signed) })
            }
            TypeKind::Float if size <= 8 => Self::Float { size: size as usize },
            TypeKind::Pointer => match (Elements { pointer: Some(0), count: Count::Unknown, of_type }).into_shape() {
                Self::Elements(elements) => Self::Pointer(elements.of_type),
                text => text,
            },
            TypeKind::Array(lengths) if lengths.len() == 1 => {
                Elements { pointer: None, count: lengths[0].map_or(Count::Unknown, Count::Fixed), of_type }.into_shape()
            }
            _ if plain.name() == "timespec" => Self::Timespec { parts: 1_000_000_000 },
            _ if plain.name() == "timeval" => Self::Timespec { parts: 1_000_000 },
            _ => Elements::of_container(plain)?.into_shape(),
        })
    }

    pub fn least_size(&self) -> u64 {
        match self {
            Self::Integer(integer) => (integer.shift + integer.width).div_ceil(8).into(),
            Self::Float { size } => *size as u64,
            Self::Timespec { .. } => 16,
            Self::Text(Elements { pointer: None, count: Count::Fixed(length), .. }) => *length,
            Self::Code | Self::Pointer(_) | Self::Text(Elements { pointer: Some(_), .. }) => 8,
            Self::Text(_) | Self::Elements(_) | Self::Struct(_) => 1,
        }
    }

    pub fn is_whole_number(&self) -> bool {
        matches!(
            self,
            Self::Integer(_)
                | Self::Pointer(_)
                | Self::Code
                | Self::Text(Elements { pointer: Some(0), count: Count::Unknown, .. })
        )
    }

    pub fn is_value(&self) -> bool {
        !matches!(self, Self::Elements(_) | Self::Struct(_))
    }

    /// Reads the integer or pointer at `address`. The shape must be one that `is_whole_number` accepts.
    pub fn whole_number(&self, memory: &dyn Memory, address: u64) -> Result<i128, Fault> {
        match self {
            Self::Integer(integer) => integer.read(memory, address),
            _ => memory.read_u64(address).map(i128::from),
        }
    }

    /// Reads the value at `address`. `None` for a null string, and for an array or a struct.
    pub fn value(&self, memory: &dyn Memory, address: u64) -> Result<Option<Value>, Fault> {
        Ok(Some(match self {
            Self::Integer(integer) => {
                let number = integer.read(memory, address)?;
                match integer.names.iter().flat_map(|names| names.iter()).find(|&&(value, _)| value == number) {
                    Some((_, name)) => Value::Text(name.clone()),
                    None if integer.is_signed => Value::Signed(number as i64),
                    None => Value::Unsigned(number as u64),
                }
            }
            Self::Float { size: 4 } => {
                Value::Float(f32::from_bits(Integer::of(4, false).read(memory, address)? as u32).into())
            }
            Self::Float { .. } => Value::Float(f64::from_bits(memory.read_u64(address)?)),
            Self::Timespec { parts } => {
                let (seconds, rest) = (memory.read_u64(address)?, memory.read_u64(address.wrapping_add(8))?);
                Value::Unsigned(seconds.wrapping_mul(*parts).wrapping_add(rest))
            }
            Self::Code | Self::Pointer(_) => Value::Text(format!("{:#x}", memory.read_u64(address)?)),
            Self::Text(text) => match text.read(memory, address, 1)? {
                (0, _) => return Ok(None),
                (start, count) => Value::Copied(
                    memory.read_c_string(start, count.unwrap_or(u64::MAX).min(MAX_TEXT as u64) as usize)?.c_text(),
                ),
            },
            Self::Elements(_) | Self::Struct(_) => return Ok(None),
        }))
    }
}
