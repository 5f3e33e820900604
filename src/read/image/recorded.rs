//! Modules from the mappings that perf recorded. Those name only code, and later ones may take the place of earlier
//! ones.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use procfs::process::{MMapPath, Process};
use rustc_hash::FxHashMap;

use super::headers::Shape;
use super::locate::Found;
use super::{Binary, Identity, Image, Locator, Module, UNUSED_ADDRESSES};
use crate::read::target::{FileMapping, PAGE, without_deleted_mark};

const VDSO: &str = "[vdso]";

pub struct RecordedMapping {
    pub file: FileMapping,
    pub build_id: Option<Vec<u8>>,
    /// When the mapping was made, on perf's clock.
    pub time: u64,
}

impl RecordedMapping {
    /// The mapped file's path, or `None` for memory that no file on a disk fills, such as a JIT compiler's.
    fn path(&self) -> Option<&Path> {
        let path = without_deleted_mark(self.file.path.as_os_str().as_encoded_bytes());
        let is_memory =
            ["//anon", "/memfd:", "/dev/zero", "/anon_hugepage"].iter().any(|start| path.starts_with(start.as_bytes()));
        let is_file = path.starts_with(b"/") && !is_memory || path == VDSO.as_bytes();
        is_file.then(|| Path::new(OsStr::from_bytes(path)))
    }

    /// The bias at which the mapping is one of a file's code segments. Without a build id to vouch for the file, the
    /// segment must fill the mapping.
    fn bias_in(&self, shape: &Shape) -> Option<u64> {
        let FileMapping { range, offset, .. } = &self.file;
        let end = offset.saturating_add(range.end - range.start);
        let segment = shape.segments.iter().filter(|segment| segment.executable).find(|segment| {
            let own_end = segment.offset.saturating_add(segment.file_size);
            let fills = segment.offset / PAGE == offset / PAGE && own_end.div_ceil(PAGE) == end.div_ceil(PAGE);
            segment.offset < end && *offset < own_end && (fills || self.build_id.is_some())
        })?;
        Some(range.start.wrapping_sub(*offset).wrapping_add(segment.offset).wrapping_sub(segment.range.start))
    }

    fn is_of(&self, module: &Module) -> bool {
        let is_same_file = match (&self.build_id, &module.identity.build_id) {
            (Some(own), Some(other)) => own == other,
            _ => self.path() == Some(&module.identity.path),
        };
        let bias = module.binary().and_then(|binary| self.bias_in(&binary.shape));
        is_same_file && bias.is_none_or(|bias| bias == module.identity.bias)
    }
}

/// The vDSO has no file, but this process has the same one if it runs on the same kernel.
fn own_vdso() -> Option<Binary> {
    let maps = Process::myself().ok()?.maps().ok()?;
    let (start, end) = maps.iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Binary::from_bytes(VDSO.into(), bytes).ok()
}

fn locate(mapping: &RecordedMapping, path: &Path, is_program: bool, locator: &Locator) -> (Identity, Found) {
    let FileMapping { range, offset, .. } = &mapping.file;
    let (build_id, bias) = (mapping.build_id.clone(), range.start.wrapping_sub(*offset));
    let mut identity = Identity { path: path.into(), build_id, range: range.clone(), bias, is_program };
    let is_same_build = |own: &Binary| own.build_id.is_some() && own.build_id == mapping.build_id;
    let vdso = if path == Path::new(VDSO) { own_vdso() } else { None };
    let found = match vdso.filter(is_same_build) {
        Some(own) => Found::Verified(Arc::new(own)),
        None if mapping.build_id.is_some() => locator.find(&identity, None),
        None => locator.find_fitting(&identity, |binary| mapping.bias_in(&binary.shape).is_some()),
    };
    if let Found::Verified(binary) | Found::Unverified(binary) = &found
        && let Some(bias) = mapping.bias_in(&binary.shape)
    {
        (identity.range, identity.bias) = (binary.shape.span(bias), bias);
    }
    (identity, found)
}

impl Image {
    /// Adds the files of `mappings`, which are in the order of time, unless the image has them. Where a later file took
    /// an earlier one's addresses, the earlier one moves to addresses that no process uses. Returns how far each mapping
    /// has moved, or `None` for a mapping without a file.
    pub fn add_recorded(&mut self, mappings: &[RecordedMapping]) -> Vec<Option<u64>> {
        let program = mappings.iter().find_map(RecordedMapping::path);
        let (mut shifts, mut unused) = (FxHashMap::default(), UNUSED_ADDRESSES | 1 << 46);
        let mut add = |mapping: &RecordedMapping, path: &Path| {
            if self.module_at(mapping.file.range.start).is_some_and(|module| mapping.is_of(module)) {
                return 0;
            }
            let is_program = Some(path) == program && self.program().is_none();
            let (mut identity, found) = locate(mapping, path, is_program, &self.locator);
            let is_displaced = self.modules.iter().any(|later| later.identity.overlaps(&identity));
            let Identity { range, bias, .. } = &mut identity;
            let shift = if is_displaced { unused.wrapping_sub(range.start) } else { 0 };
            *range = range.start.wrapping_add(shift)..range.end.wrapping_add(shift);
            *bias = bias.wrapping_add(shift);
            unused += u64::from(shift != 0) << 32;
            self.insert(Module::new(identity, found, &self.locator));
            shift
        };
        let newest_first = mappings.iter().rev().map(|mapping| {
            let (path, FileMapping { range, offset, .. }) = (mapping.path()?, &mapping.file);
            let key = (path, &mapping.build_id, range.start.wrapping_sub(*offset));
            Some(*shifts.entry(key).or_insert_with(|| add(mapping, path)))
        });
        let mut all: Vec<Option<u64>> = newest_first.collect();
        all.reverse();
        all
    }
}
