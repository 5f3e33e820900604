//! What the targets in fuzz/ call. docs/testing.md lists them.

mod outputs;
mod python;
mod rings;
mod specimens;
mod texts;

use crate::pipeline::ReadOptions;
pub use python::python;
pub use rings::{ring, xray};
pub use specimens::{layout, memory, program};
pub use texts::texts;

/// A core, a perf.data, a ring file or a funtrace.raw.
pub fn input(bytes: Vec<u8>) {
    outputs::of_input(bytes, ReadOptions::default());
}

/// The lowest byte of a bundle's version, and then its MessagePack. Mutations of the file would only fail its checksum.
pub fn bundle(bytes: &[u8]) {
    let Some((&version, contents)) = bytes.split_first() else { return };
    let packed = zstd::encode_all(contents, -7).expect("memory can be written");
    input([&b"CTBUNDLE"[..], &[version, 0, 0, 0], &packed].concat());
}
