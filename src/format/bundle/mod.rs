//! `.ctb`: a saved capture with its names.
//!
//! A magic number, a version, and then MessagePack with named fields, in zstd.

mod current;
mod msgpack;
mod size;
mod upgrade;
mod v1;
mod v2;

use std::io::{self, Write};

use bytesize::ByteSize;

use crate::base::bytes::Fields;
use crate::base::error::{Error, Result};
use crate::base::memory;
use crate::model::capture::Capture;
use crate::model::names::Names;
use size::Allowance;

const MAGIC: &[u8; 8] = b"CTBUNDLE";
const VERSION: u32 = 3;

pub struct Contents {
    pub process: (Capture, Names),
    /// The other processes that bear on its hang or crash.
    pub relatives: Vec<(Capture, Names)>,
}

pub fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Stores all that it is given. `explain` has cut the capture down to what a bundle may hold.
pub fn write(capture: &Capture, names: &Names, relatives: &[(Capture, Names)], out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    let mut encoder = zstd::Encoder::new(out, 3)?;
    encoder.include_checksum(true)?;
    current::write(capture, names, relatives, &mut encoder)?;
    encoder.finish().map(drop)
}

/// Decodes a bundle of any version up to the present one. `name` is what error messages call the file.
pub fn read(bytes: &[u8], name: &str) -> Result<Contents> {
    let version = bytes.u32_at(MAGIC.len()).unwrap_or_default();
    if version > VERSION {
        return Err(Error::new(
            format!("{name} is a bundle of version {version}, and this coretrace reads up to {VERSION}"),
            "update coretrace",
        ));
    }
    // The other half is for the program itself, its threads, and lists that double as they grow.
    let limit = memory::ceiling() / 2;
    let packed = bytes.get(MAGIC.len() + 4..).unwrap_or_default();
    decode(version, packed, Allowance(limit)).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => Error::new(
            format!("the bundle {name} needs more than {}, which is half of the memory at hand", ByteSize(limit)),
            "raise `ulimit -v`, `ulimit -d` or the container's limit, or use a machine with more memory",
        ),
        _ => Error::new(format!("the bundle {name} is damaged: {error}"), "copy it again"),
    })
}

fn decode(version: u32, packed: &[u8], mut allowance: Allowance) -> io::Result<Contents> {
    let length = allowance.spend_on_contents(zstd::Decoder::with_buffer(packed)?)?;
    let unpacked = zstd::bulk::decompress(packed, length)?;
    let (process, relatives) = match version {
        ..=1 => (v1::read(&unpacked).map_err(io::Error::other)?, Vec::new()),
        2 => (v2::read(&unpacked).map_err(io::Error::other)?, Vec::new()),
        _ => (current::read(&unpacked)?, current::read_relatives(&unpacked)?),
    };
    for (capture, names) in relatives.iter().chain([&process]) {
        if !names.is_consistent() {
            return Err(io::Error::other("its names do not fit together"));
        }
        allowance.spend_on_inlined_frames(capture, names)?;
    }
    Ok(Contents { process, relatives })
}
