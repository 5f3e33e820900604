//! `.ctb`: a saved capture with its names. Unless asked to, it holds no bytes of the process's heap or stacks.
//!
//! A magic number, a version, and then MessagePack with named fields, in zstd.

mod stored;
mod v1;
mod v2;

use std::io::{self, Read, Write};

use self::stored::Stores;
use crate::base::bytes::Fields;
use crate::base::error::{Error, Result};
use crate::base::limits::MAX_EVENT_BYTES;
use crate::model::capture::Capture;
use crate::model::inspection::Disclosure;
use crate::model::names::Names;

const MAGIC: &[u8; 8] = b"CTBUNDLE";
const VERSION: u32 = 2;

pub fn is_bundle(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

pub fn write(capture: &Capture, names: &Names, disclosure: Disclosure, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
    let mut encoder = zstd::Encoder::new(out, 3)?;
    encoder.include_checksum(true)?;
    let mut inspection = capture.inspection.clone();
    inspection.limit_to(disclosure);
    let switches = capture.recordings.iter().map(|recording| Stores::store(&recording.switches)).collect();
    let histories = (capture.recordings.iter().flat_map(|recording| &recording.histories))
        .map(|each| v2::HistoryAdditions {
            follows_branches: each.follows_branches,
            samples: Stores::store(&each.samples),
        })
        .collect();
    let additions = v2::Additions {
        ending: Stores::store(&capture.ending),
        inspection: Stores::store(&inspection),
        switches,
        histories,
    };
    let mut first_version = v1::Capture::store(capture);
    if disclosure < Disclosure::Everything {
        let faults = first_version.threads.iter_mut().map(|thread| &mut thread.stack.handled_fault);
        for (signal, harmless) in
            [&mut first_version.signal].into_iter().chain(faults).zip(capture.signals_without_data())
        {
            *signal = Stores::store(&harmless);
        }
    }
    let stored = (first_version, v1::Names::store(names), additions);
    encoder.write_all(&rmp_serde::to_vec_named(&stored).map_err(io::Error::other)?)?;
    encoder.finish().map(drop)
}

/// Decodes a bundle of any version up to the present one. `name` is what error messages call the file.
pub fn read(bytes: &[u8], name: &str) -> Result<(Capture, Names)> {
    let version = bytes.u32_at(MAGIC.len()).unwrap_or_default();
    if version > VERSION {
        return Err(Error::new(
            format!("{name} is a bundle of version {version}, and this coretrace reads up to {VERSION}"),
            "update coretrace",
        ));
    }
    let decode = || {
        let unpacked = zstd::Decoder::new(bytes.get(MAGIC.len() + 4..).unwrap_or_default())?;
        let mut unpacked = io::BufReader::new(unpacked.take(MAX_EVENT_BYTES));
        let (capture, names) = load(version, &mut unpacked).map_err(io::Error::other)?;
        // zstd's checksum comes last, and is verified only if the stream is read to its end.
        io::copy(&mut unpacked, &mut io::sink())?;
        if names.is_consistent() {
            Ok((capture, names))
        } else {
            Err(io::Error::other("its names do not fit together"))
        }
    };
    decode().map_err(|error| Error::new(format!("the bundle {name} is damaged: {error}"), "copy it again"))
}

fn load(version: u32, unpacked: impl Read) -> std::result::Result<(Capture, Names), rmp_serde::decode::Error> {
    if version < 2 {
        let (capture, names): (v1::Capture, v1::Names) = rmp_serde::from_read(unpacked)?;
        return Ok((Capture { ending: capture.ending(), ..capture.load() }, names.load()));
    }
    let (capture, names, additions): (v1::Capture, v1::Names, v2::Additions) = rmp_serde::from_read(unpacked)?;
    let mut capture =
        Capture { ending: additions.ending.load(), inspection: additions.inspection.load(), ..capture.load() };
    for (recording, switches) in capture.recordings.iter_mut().zip(additions.switches) {
        recording.switches = switches.load();
    }
    let histories = capture.recordings.iter_mut().flat_map(|recording| &mut recording.histories);
    for (history, added) in histories.zip(additions.histories) {
        (history.follows_branches, history.samples) = (added.follows_branches, added.samples.load());
    }
    Ok((capture, names.load()))
}
