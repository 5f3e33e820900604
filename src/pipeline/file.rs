//! Reads an input file, known by its content.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use memmap2::Mmap;

use super::capture::{capture_of_image, read_target};
use super::perf::{PerfOptions, read_perf_data};
use super::ring_file::{Origin, read_ring_file};
use super::{ReadOptions, Readout};
use crate::base::diagnostic::{Diagnostic, INPUT_CUT, LAYOUT_UNUSED, MORE_SNAPSHOTS, UNPACKING_FAILED};
use crate::base::error::{Error, Result};
use crate::base::files::{self, Contents, Readers};
use crate::base::limits::DEFAULT_MAX_UNPACKED_SIZE;
use crate::base::secrets::Secrets;
use crate::format::bundle;
use crate::model::capture::Capture;
use crate::model::facts::ModuleFacts;
use crate::model::ids::Pid;
use crate::model::names::Names;
use crate::read::image::{Identity, Image, Locator, Search};
use crate::read::perf::is_perf_data;
use crate::read::ring::funtrace::{self, raw};
use crate::read::target::{Target, container, core, ring_file};

/// An input file, and how to read it.
pub struct Input<'a> {
    /// `-` is standard input.
    pub path: &'a Path,
    pub origin: Origin,
    /// Which of the snapshots in a funtrace.raw to read. `None` reads the last.
    pub snapshot: Option<usize>,
    pub perf: PerfOptions<'a>,
    pub max_unpacked_size: u64,
    /// Called during unpacking with the bytes read so far, and the file's size if that is known.
    pub progress: &'a dyn Fn(u64, Option<u64>),
}

struct Counted<'a> {
    file: File,
    total: Option<u64>,
    read: u64,
    progress: &'a dyn Fn(u64, Option<u64>),
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|&count| {
            self.read += count as u64;
            (self.progress)(self.read, self.total);
        })
    }
}

fn is_input(bytes: &[u8]) -> bool {
    [core::is_core, raw::is_raw, bundle::is_bundle, ring_file::is_ring_file, is_perf_data]
        .iter()
        .any(|is_one| is_one(bytes))
}

impl<'a> Input<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self {
            path,
            origin: Origin::Named,
            snapshot: None,
            perf: PerfOptions::default(),
            max_unpacked_size: DEFAULT_MAX_UNPACKED_SIZE,
            progress: &|_, _| {},
        }
    }

    fn is_standard(&self) -> bool {
        self.path == Path::new("-")
    }

    /// What error messages and diagnostics call the input.
    pub(super) fn name(&self) -> String {
        if self.is_standard() { "standard input".into() } else { self.path.display().to_string() }
    }

    /// Where the default outputs go, less their extensions.
    pub fn stem(&self) -> String {
        if self.is_standard() { "stdin".into() } else { files::name_of(self.path) }
    }

    fn readers(&self) -> Readers {
        let path = if self.is_standard() { Path::new("/dev/stdin") } else { self.path };
        path.metadata().map_or(Readers::Owner, |metadata| Readers::of(&metadata))
    }

    fn open(&self) -> Result<(Mmap, Option<Diagnostic>)> {
        let name = self.name();
        let unreadable = |error| Error::reading(name.as_ref(), &error);
        let file = if self.is_standard() {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(self.path)
        };
        let file = file.map_err(unreadable)?;
        let total = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        if total.is_some()
            && let Ok(bytes) = files::map(&file)
            && !container::is_container(&bytes)
        {
            return Ok((bytes, None));
        }
        let counted = Counted { file, total, read: 0, progress: self.progress };
        let unpacked = container::unpack(counted, &name, self.max_unpacked_size, is_input)?;
        let trouble =
            unpacked.failure.map(|error| UNPACKING_FAILED.because(format!("Unpacking {name} stopped early: {error}.")));
        Ok((files::map(&unpacked.file).map_err(unreadable)?, trouble))
    }

    /// Opens an input that must be a core. The diagnostic says why unpacking stopped early, if it did.
    pub(super) fn open_core(&self) -> Result<(Target, Option<Diagnostic>)> {
        let ((bytes, trouble), name) = (self.open()?, self.name());
        if !core::is_core(&bytes) {
            return Err(Error::new(
                format!("{name} is not a core file"),
                "give --core the ELF core that the kernel or gcore wrote",
            ));
        }
        Ok((ring_file::fill_core(core::open(bytes, &name)?), trouble))
    }

    /// One line for each snapshot in a funtrace.raw.
    pub fn list_snapshots(&self) -> Result<String> {
        let (bytes, _) = self.open()?;
        if !raw::is_raw(&bytes) {
            return Err(has_no_snapshots(&self.name()));
        }
        let secrets = Secrets::own("");
        let line = |(index, snapshot): (usize, &raw::Snapshot)| {
            let mut command = snapshot.command.clone().unwrap_or_default();
            secrets.mask(&mut command, false);
            let command = crate::base::text::printable(&command);
            format!("{index}: {} threads, {} events, of `{command}`\n", snapshot.thread_count(), snapshot.slot_count())
        };
        Ok(raw::snapshots(&bytes).iter().enumerate().map(line).collect())
    }
}

pub fn read_file(input: &Input, options: ReadOptions) -> Result<Readout> {
    let (bytes, trouble) = input.open()?;
    let mut readout = read_bytes(bytes, input, options)?;
    readout.capture.diagnostics.splice(..0, trouble);
    let of_core = input.perf.core.map_or(Readers::Anyone, |path| Input::new(path).readers());
    readout.privacy.readers = input.readers().and(of_core);
    Ok(readout)
}

/// Picks the reader by the content of `bytes`, which are the input's bytes after any unpacking.
pub fn read_bytes(bytes: impl Contents + 'static, input: &Input, options: ReadOptions) -> Result<Readout> {
    let name = &input.name();
    if input.snapshot.is_some() && !raw::is_raw(&bytes) {
        return Err(has_no_snapshots(name));
    } else if !is_perf_data(&bytes) && (input.perf.pid.is_some() || input.perf.core.is_some()) {
        let remedy = "leave them out, or give the perf.data first: `coretrace extract perf.data --core CORE`";
        return Err(Error::new(format!("--pid and --core are for a perf.data, which {name} is not"), remedy));
    } else if input.perf.core.is_some() {
        return read_perf_data(&bytes, input, options);
    } else if core::is_core(&bytes) {
        return read_target(&ring_file::fill_core(core::open(bytes, name)?), options);
    }
    let has_layouts = !options.layouts.is_empty();
    let mut readout = if is_perf_data(&bytes) {
        read_perf_data(&bytes, input, options)
    } else if raw::is_raw(&bytes) {
        read_funtrace_raw(&bytes, name, options.search, input.snapshot)
    } else if ring_file::is_ring_file(&bytes) {
        read_ring_file(ring_file::open(bytes), input, options.search)
    } else if bundle::is_bundle(&bytes) {
        read_bundle(&bytes, name, options.search)
    } else {
        Err(not_an_input(&bytes, name))
    }?;
    if has_layouts {
        let message = format!("--layout does not apply to {name}, which does not hold the process's memory.");
        readout.capture.diagnostics.push(LAYOUT_UNUSED.because(message));
    }
    Ok(readout)
}

fn read_bundle(bytes: &[u8], name: &str, search: Search) -> Result<Readout> {
    let bundle::Contents { process, relatives } = bundle::read(bytes, name)?;
    // The binary that the user has named is the first process's.
    let without_binary = || Search {
        sysroot: search.sysroot.clone(),
        folders: search.folders.clone(),
        substitutions: search.substitutions.clone(),
        replacements: search.replacements.clone(),
        index: search.index.clone(),
        servers: search.servers.clone(),
        ..Search::default()
    };
    let relatives = relatives.into_iter().map(|each| read_stored(each, without_binary())).collect::<Result<_>>()?;
    Ok(Readout { relatives, ..read_stored(process, search)? })
}

fn read_stored((capture, names): (Capture, Names), search: Search) -> Result<Readout> {
    let identity = |module: &ModuleFacts| Identity {
        path: module.path.clone().into(),
        build_id: module.build_id.as_ref().and_then(|id| hex::decode(id).ok()),
        range: module.start..module.end,
        bias: module.bias,
        is_program: Some(&module.path) == capture.program.as_ref(),
    };
    let image = Image::of_identities(capture.modules.iter().map(identity).collect(), Locator::new(search)?)?;
    Ok(Readout { stored_names: Some(names), ..Readout::new(capture, image) })
}

fn read_funtrace_raw(bytes: &[u8], name: &str, search: Search, wanted: Option<usize>) -> Result<Readout> {
    let snapshots = raw::snapshots(bytes);
    let (count, index) = (snapshots.len(), wanted.unwrap_or(snapshots.len().saturating_sub(1)));
    let snapshot = snapshots.get(index).ok_or_else(|| {
        Error::new(
            format!("{name} has {count} snapshots, so none with the number {index}"),
            "--list-snapshots shows them",
        )
    })?;
    let image = Image::of_mappings(&snapshot.mappings(), Locator::new(search)?)?;
    let mut capture = Capture {
        pid: snapshot.pid().map(Pid),
        command: snapshot.command.clone(),
        recordings: vec![snapshot.recording(&image)],
        ..capture_of_image(&image)
    };
    if snapshot.is_complete {
        capture.diagnostics.extend(funtrace::explain_if_empty(&capture.recordings[0], &image));
    } else {
        capture.diagnostics.push(INPUT_CUT.because(format!("{name} ends within this snapshot.")));
    }
    if wanted.is_none() && count > 1 {
        capture.diagnostics.push(MORE_SNAPSHOTS.because(format!("This is the last of {count} snapshots in {name}.")));
    }
    Ok(Readout::new(capture, image))
}

fn has_no_snapshots(name: &str) -> Error {
    Error::new(
        format!("{name} is no funtrace.raw, so it has no snapshots"),
        "leave out --list-snapshots and --snapshot",
    )
}

fn not_an_input(bytes: &[u8], name: &str) -> Error {
    if bytes.is_empty() {
        Error::new(format!("{name} is empty"), "raise `ulimit -c`, and check that the disk had room for the core")
    } else if core::is_elf(bytes) {
        Error::new(
            format!("{name} is a program or a library, not a core"),
            "the core comes first: `coretrace extract CORE BINARY`",
        )
    } else {
        Error::new(
            format!("{name} is not a core file"),
            "pass the ELF core that the kernel or gcore wrote, a perf.data, a ring file, a bundle or a funtrace.raw",
        )
    }
}
