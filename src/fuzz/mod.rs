//! The fuzz targets that are written in Rust. docs/testing.md says what each reads.

mod edits;
mod heap;
mod libfuzzer;
mod outputs;
mod python;
mod rings;
mod specimens;
mod stopped;
mod texts;

use crate::pipeline::ReadOptions;

/// The function that takes one input of the target with this name.
pub fn target(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "bundle" => bundle,
        "core" => |bytes| file(bytes.to_vec()),
        "funtrace_raw" => |bytes| file([b"PROCMAPS", bytes].concat()),
        "heap" => heap::heap,
        "layout" => specimens::layout,
        "memory" => specimens::memory,
        "perf_data" => |bytes| file([b"PERFILE2", bytes].concat()),
        "program" => specimens::program,
        "python" => python::python,
        "ring" => |bytes| rings::ring_file(bytes).into_iter().for_each(file),
        "texts" => texts::texts,
        "xray" => rings::xray,
        _ => return None,
    })
}

/// A core, a perf.data, a ring file, a bundle or a funtrace.raw.
fn file(bytes: Vec<u8>) {
    outputs::of_input(bytes, ReadOptions::default());
}

/// The lowest byte of a bundle's version, and then its MessagePack. Mutations of the file would only fail its checksum.
fn bundle(bytes: &[u8]) {
    let Some((&version, contents)) = bytes.split_first() else { return };
    let packed = zstd::encode_all(contents, -7).expect("memory can be written");
    file([&b"CTBUNDLE"[..], &[version, 0, 0, 0], &packed].concat());
}
