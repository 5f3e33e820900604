//! Version 3 of the bundle, which stores the model's own types and can grow. docs/bundle-format.md has the rules.

use std::io::{self, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::msgpack::{Header, take_value};
use crate::base::count::count_of;
use crate::base::diagnostic::BUNDLE_NEWER;
use crate::model::capture::Capture;
use crate::model::inspection::Inspection;
use crate::model::names::Names;

#[derive(Serialize, Deserialize)]
struct Parts<Capture, Inspection, Names> {
    capture: Capture,
    inspection: Inspection,
    names: Names,
}

#[derive(Serialize)]
struct Whole<'a> {
    /// This comes first, so that a reader finds it without passing over the events.
    relatives: Vec<Parts<&'a Capture, &'a Inspection, &'a Names>>,
    capture: &'a Capture,
    inspection: &'a Inspection,
    names: &'a Names,
}

pub fn write(capture: &Capture, names: &Names, relatives: &[(Capture, Names)], out: &mut impl Write) -> io::Result<()> {
    let relatives = relatives.iter().map(|(capture, names)| Parts { capture, inspection: &capture.inspection, names });
    let whole = Whole { relatives: relatives.collect(), capture, inspection: &capture.inspection, names };
    out.write_all(&rmp_serde::to_vec_named(&whole).map_err(io::Error::other)?)
}

/// Reads the other processes one by one, so that `read` can leave out a fact of theirs that it does not understand.
pub fn read_relatives(mut unpacked: &[u8]) -> io::Result<Vec<(Capture, Names)>> {
    let Header::Map(count) = Header::read(&mut unpacked)? else { return Ok(Vec::new()) };
    for _ in 0..count / 2 {
        if decode::<String>(take_value(&mut unpacked)?).is_ok_and(|key| key == "relatives") {
            let Header::Array(count) = Header::read(&mut unpacked)? else { break };
            return (0..count).map(|_| read(take_value(&mut unpacked)?)).collect();
        }
        take_value(&mut unpacked)?;
    }
    Ok(Vec::new())
}

pub fn read(unpacked: &[u8]) -> io::Result<(Capture, Names)> {
    if let Ok(Parts { capture, inspection, names }) = rmp_serde::from_slice(unpacked) {
        return Ok((Capture { inspection, ..capture }, names));
    }
    let mut sieve = Sieve::default();
    let known = sieve.known_part::<OnlyInspection>(&[], unpacked)?;
    let OnlyInspection { inspection } = decode(&known)?;
    let Parts::<Capture, serde::de::IgnoredAny, Names> { mut capture, names, .. } = decode(unpacked)?;
    capture.diagnostics.push(BUNDLE_NEWER.because(format!(
        "The bundle holds {} that this coretrace does not understand, so a finding may be missing.",
        count_of(sieve.left_out, "fact")
    )));
    Ok((Capture { inspection, ..capture }, names))
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(io::Error::other)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OnlyInspection {
    inspection: Inspection,
}

/// Takes the facts that cannot be understood out of a stored value.
///
/// A fact is a field of a group, or an item of a list in a group. A group is a struct that may lack all of its fields,
/// such as `Inspection`. A fact goes whole or stays whole, since a part of one could lead to a false finding.
#[derive(Default)]
struct Sieve {
    left_out: usize,
}

const EMPTY_MAP: u8 = 0x80;
const MAP_OF_ONE: u8 = 0x81;
const ARRAY_OF_ONE: u8 = 0x91;

impl Sieve {
    /// `group` is a stored map, and `path` is what must be written before it to make a whole `Root`.
    fn known_part<Root: DeserializeOwned>(&mut self, path: &[u8], mut group: &[u8]) -> io::Result<Vec<u8>> {
        let Header::Map(count) = Header::read(&mut group)? else { return Err(io::Error::other("it holds no map")) };
        let (mut kept, mut kept_count) = (Vec::new(), 0);
        for _ in 0..count / 2 {
            let (key, value) = (take_value(&mut group)?, take_value(&mut group)?);
            match self.known_field::<Root>(&[path, &[MAP_OF_ONE], key].concat(), value)? {
                Some(value) => {
                    kept.extend([key, &value].concat());
                    kept_count += 1;
                }
                None => self.left_out += 1,
            }
        }
        let mut map = Vec::new();
        rmp::encode::write_map_len(&mut map, kept_count)?;
        Ok([map, kept].concat())
    }

    fn known_field<Root: DeserializeOwned>(&mut self, path: &[u8], value: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let is_understood = |parts: &[&[u8]]| decode::<Root>(&parts.concat()).is_ok();
        if is_understood(&[path, value]) {
            return Ok(Some(value.to_vec()));
        }
        let mut items = value;
        match Header::read(&mut items)? {
            Header::Map(_) if is_understood(&[path, &[EMPTY_MAP]]) => self.known_part::<Root>(path, value).map(Some),
            Header::Array(count) => {
                let mut all = (0..count).map(|_| take_value(&mut items)).collect::<io::Result<Vec<_>>>()?;
                all.retain(|item| is_understood(&[path, &[ARRAY_OF_ONE], item]));
                let mut list = Vec::new();
                rmp::encode::write_array_len(&mut list, all.len() as u32)?;
                list.extend(all.concat());
                if !is_understood(&[path, &list]) {
                    return Ok(None);
                }
                self.left_out += count as usize - all.len();
                Ok(Some(list))
            }
            _ => Ok(None),
        }
    }
}
