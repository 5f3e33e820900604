//! Finds the modules of a process. No one source is always there, so three are combined: the auxiliary
//! vector, the dynamic linker's list and the mapped files.

use std::path::PathBuf;
use std::sync::Arc;

use super::headers::{Loaded, Shape, read_loaded};
use super::locate::Found;
use super::{Binary, Identity, Locator, Module, link_map};
use crate::base::bytes::Fields;
use crate::base::files::name_of;
use crate::read::target::{FileMapping, Memory, PAGE, Process};

pub fn modules(process: &Process, memory: &dyn Memory, locator: &Arc<Locator>) -> Vec<Module> {
    let mut discovery = Discovery { process, memory, locator, modules: Vec::new() };
    discovery.add_vdso();
    let dynamic = discovery.add_program();
    for entry in dynamic.map(|dynamic| link_map::read(memory, dynamic)).unwrap_or_default() {
        discovery.add_linked(entry);
    }
    for file in process.files.iter().filter(|file| file.offset == 0) {
        discovery.add_mapped(file);
    }
    discovery.modules
}

struct Discovery<'a> {
    process: &'a Process,
    memory: &'a dyn Memory,
    locator: &'a Arc<Locator>,
    modules: Vec<Module>,
}

impl Discovery<'_> {
    fn auxv(&self, key: u64) -> Option<u64> {
        self.process.auxv.get(&key).copied().filter(|&value| value != 0)
    }

    fn is_known(&self, address: u64) -> bool {
        self.modules.iter().any(|module| module.identity.range.contains(&address))
    }

    /// Adds the vDSO from memory. The kernel's own library has no file, and a core saves it whole.
    fn add_vdso(&mut self) -> Option<()> {
        const MAX_SIZE: u64 = 1 << 20;
        let start = self.auxv(libc::AT_SYSINFO_EHDR)?;
        let size = (self.process.region_at(start)?.range.end - start).min(MAX_SIZE);
        let bytes = self.memory.read(start, size as usize).ok()?.into_owned();
        let binary = Binary::from_bytes("[vdso]".into(), bytes).ok()?;
        let bias = start.wrapping_sub(binary.shape.span(0).start);
        let (path, build_id) = (binary.path.clone(), binary.build_id.clone());
        let identity = Identity { path, build_id, range: binary.shape.span(bias), bias, is_program: false };
        self.modules.push(Module::new(identity, Found::Verified(binary.into()), self.locator));
        Some(())
    }

    /// Adds the executable, and returns the runtime addresses of its dynamic section, which leads to the libraries.
    fn add_program(&mut self) -> Option<std::ops::Range<u64>> {
        let entry = self.auxv(libc::AT_ENTRY)?;
        let start = self.auxv(libc::AT_PHDR)? & !(PAGE - 1);
        let launched = || Some(self.memory.read_c_string(self.auxv(libc::AT_EXECFN)?, PAGE as usize).ok()?.c_path());
        let mapped = self.process.file_at(start).or(self.process.file_at(entry)).map(|file| file.path.clone());
        let commanded = || Some(self.process.command.as_ref()?.split(' ').next()?.into());
        let path = mapped.or_else(launched).or_else(commanded)?;
        // `ld.so ./program`: the kernel started the dynamic linker, and the program is among the mapped files.
        let is_program = self.auxv(libc::AT_BASE).is_some() || !name_of(&path).starts_with("ld-");
        let bias_of = |shape: &Shape| {
            let bias = entry.wrapping_sub(shape.entry);
            (bias % PAGE == 0 && shape.span(bias).contains(&start)).then_some(bias)
        };
        let (module, shape) = match read_loaded(self.memory, start) {
            Ok(Some(loaded)) => self.module_in_memory(path, loaded, is_program),
            _ => self.module_on_disk(path, is_program, bias_of, start),
        };
        let dynamic = shape.and_then(|shape| shape.dynamic).map(|dynamic| module.identity.at_runtime(&dynamic));
        self.modules.push(module);
        dynamic
    }

    fn add_linked(&mut self, entry: link_map::Entry) {
        if self.is_known(entry.dynamic) {
            return;
        }
        let path = self.process.file_at(entry.dynamic).map_or(entry.path, |file| file.path.clone());
        let fits = |shape: &Shape| {
            shape.dynamic.as_ref().is_some_and(|dynamic| dynamic.start.wrapping_add(entry.bias) == entry.dynamic)
        };
        let (module, _) = match read_loaded(self.memory, entry.bias) {
            Ok(Some(loaded)) if fits(&loaded.shape) => self.module_in_memory(path, loaded, false),
            // The library's first page is not at its bias, so leave it to `add_mapped`, which knows where it starts.
            _ if self.process.file_at(entry.dynamic).is_some() && self.process.file_at(entry.bias).is_none() => return,
            Err(_) if path.file_name().is_some() => {
                self.module_on_disk(path, false, |shape| fits(shape).then_some(entry.bias), entry.bias)
            }
            _ => return,
        };
        self.push_unless_overlapping(module);
    }

    /// Adds a mapped file if it was loaded as code. A process may also map an ELF file as data, or map any other file.
    fn add_mapped(&mut self, file: &FileMapping) {
        let start = file.range.start;
        if self.is_known(start) {
            return;
        }
        let needs_program = !self.modules.iter().any(|module| module.identity.is_program);
        let is_library = name_of(&file.path).contains(".so");
        let module = match read_loaded(self.memory, start) {
            Ok(Some(loaded)) if self.is_loaded_as_code(file, &loaded.shape, loaded.bias) => {
                let is_program = needs_program && loaded.shape.has_interpreter && !is_library;
                self.module_in_memory(file.path.clone(), loaded, is_program).0
            }
            Ok(_) => return,
            Err(_) => {
                let bias_of = |shape: &Shape| {
                    let bias = start.wrapping_sub(shape.span(0).start);
                    self.is_loaded_as_code(file, shape, bias).then_some(bias)
                };
                let (module, shape) =
                    self.module_on_disk(file.path.clone(), needs_program && !is_library, bias_of, start);
                if shape.is_none() && !self.has_code_mapped(&module, is_library) {
                    return;
                }
                module
            }
        };
        self.push_unless_overlapping(module);
    }

    /// Whether a module with neither saved headers nor a file has an executable mapping. Where the input omits its
    /// pages altogether, it counts as code if it is named like a library.
    fn has_code_mapped(&self, module: &Module, is_named_as_library: bool) -> bool {
        let own = self.process.files.iter().filter(|file| module.identity.range.contains(&file.range.start));
        own.map(|file| self.process.region_at(file.range.start))
            .any(|region| region.map_or(is_named_as_library, |region| region.executable))
    }

    fn push_unless_overlapping(&mut self, module: Module) {
        let overlaps = self.modules.iter().any(|old| old.identity.overlaps(&module.identity));
        if !module.identity.range.is_empty() && !overlaps {
            self.modules.push(module);
        }
    }

    /// Whether every segment is where a loader would have put it.
    fn is_loaded_as_code(&self, file: &FileMapping, shape: &Shape, bias: u64) -> bool {
        shape.segments.iter().filter(|segment| segment.file_size > 0).all(|segment| {
            let address = segment.range.start.wrapping_add(bias);
            let in_place = self.process.file_at(address).is_some_and(|mapped| {
                mapped.path == file.path && mapped.offset.wrapping_add(address - mapped.range.start) == segment.offset
            });
            in_place && (!segment.executable || self.process.region_at(address).is_none_or(|region| region.executable))
        })
    }

    fn module_in_memory(&self, path: PathBuf, loaded: Loaded, is_program: bool) -> (Module, Option<Shape>) {
        let Loaded { shape, bias, build_id } = loaded;
        let identity = Identity { path, build_id, range: shape.span(bias), bias, is_program };
        (Module::locate(identity, Some(&shape), self.locator), Some(shape))
    }

    /// Makes a module from its file, because its headers were not saved. `bias_of` gives the bias at which a candidate
    /// file was loaded, or `None` if it cannot be the one that ran.
    fn module_on_disk(
        &self,
        path: PathBuf,
        is_program: bool,
        bias_of: impl Fn(&Shape) -> Option<u64>,
        start: u64,
    ) -> (Module, Option<Shape>) {
        let mut identity = Identity { path, build_id: None, range: start..start, bias: start, is_program };
        let found = self.locator.find_fitting(&identity, |binary| bias_of(&binary.shape).is_some());
        let shape = if let Found::Unverified(binary) = &found { Some(binary.shape.clone()) } else { None };
        if let Some((shape, bias)) = shape.as_ref().and_then(|shape| Some((shape, bias_of(shape)?))) {
            (identity.range, identity.bias) = (shape.span(bias), bias);
        } else {
            let own = self.process.files.iter().skip_while(|file| file.range.end <= start);
            let last = own.take_while(|file| file.path == identity.path).last().map(|file| &file.range);
            identity.range.end =
                last.or(self.process.region_at(start).map(|region| &region.range)).map_or(start, |last| last.end);
        }
        (Module::new(identity, found, self.locator), shape)
    }
}
