//! Walks MessagePack without decoding it, and so without taking memory.

use std::io::{self, BufRead, Read};

use rmp::Marker;

/// What a value's first bytes say about the rest of it.
pub enum Header {
    /// A number, a string or the like, with the count of the bytes that follow.
    Scalar(u64),
    Array(u64),
    /// A map, with the count of its keys and values together.
    Map(u64),
}

impl Header {
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let mut number = |width: usize| {
            let mut bytes = [0; 8];
            from.read_exact(&mut bytes[8 - width..]).map(|()| u64::from_be_bytes(bytes))
        };
        Ok(match Marker::from_u8(number(1)? as u8) {
            Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => Self::Scalar(0),
            Marker::U8 | Marker::I8 => Self::Scalar(1),
            Marker::U16 | Marker::I16 => Self::Scalar(2),
            Marker::U32 | Marker::I32 | Marker::F32 => Self::Scalar(4),
            Marker::U64 | Marker::I64 | Marker::F64 => Self::Scalar(8),
            Marker::FixStr(length) => Self::Scalar(length.into()),
            Marker::Str8 | Marker::Bin8 => Self::Scalar(number(1)?),
            Marker::Str16 | Marker::Bin16 => Self::Scalar(number(2)?),
            Marker::Str32 | Marker::Bin32 => Self::Scalar(number(4)?),
            Marker::FixArray(length) => Self::Array(length.into()),
            Marker::Array16 => Self::Array(number(2)?),
            Marker::Array32 => Self::Array(number(4)?),
            Marker::FixMap(length) => Self::Map(2 * u64::from(length)),
            Marker::Map16 => Self::Map(2 * number(2)?),
            Marker::Map32 => Self::Map(2 * number(4)?),
            other => return Err(io::Error::other(format!("it holds the marker {other:?}, which no bundle has"))),
        })
    }
}

/// Moves past one value, showing `see` the header of everything in it. Stops early if `see` fails.
pub fn walk(from: &mut impl BufRead, mut see: impl FnMut(&Header) -> io::Result<()>) -> io::Result<()> {
    let mut pending = 1u64;
    while pending > 0 {
        let header = Header::read(from)?;
        see(&header)?;
        pending -= 1;
        match header {
            Header::Scalar(length) => skip(from, length)?,
            Header::Array(count) | Header::Map(count) => pending = pending.saturating_add(count),
        }
    }
    Ok(())
}

fn skip(from: &mut impl BufRead, mut length: u64) -> io::Result<()> {
    while length > 0 {
        let step = length.min(from.fill_buf()?.len() as u64);
        if step == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        from.consume(step as usize);
        length -= step;
    }
    Ok(())
}

/// Splits the first value off `bytes`.
pub fn take_value<'a>(bytes: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let whole = *bytes;
    walk(bytes, |_| Ok(()))?;
    Ok(&whole[..whole.len() - bytes.len()])
}
