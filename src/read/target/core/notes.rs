//! The notes of a core: threads, the signal and the mapped files.

use object::read::elf::NoteIterator;
use object::{LittleEndian as Le, elf};

use crate::base::bytes::{Fields, word_pairs};
use crate::model::facts::Signal;
use crate::model::ids::{Pid, Tid};
use crate::read::target::{
    FileMapping, Process, Registers, StoppedThread, is_fatal, listed_path, without_deleted_mark,
};

const NT_ARM_PAC_MASK: elf::NoteType = elf::NoteType(0x406);

/// The starts of the note names that no Linux process has, and whose core has them.
const FOREIGN_NOTES: [(&str, &str); 5] = [
    ("FreeBSD", "a FreeBSD process"),
    ("NetBSD", "a NetBSD process"),
    ("OpenBSD", "an OpenBSD process"),
    ("QNX", "a QNX process"),
    ("VMCOREINFO", "a Linux kernel"),
];

pub fn foreign_owner(bytes: &[u8]) -> Option<&'static str> {
    let mut notes = NoteIterator::<super::Header>::new(Le, 4, bytes).ok()?;
    std::iter::from_fn(|| notes.next().ok().flatten()).find_map(|note| {
        FOREIGN_NOTES.iter().find(|(start, _)| note.name().starts_with(start.as_bytes())).map(|&(_, owner)| owner)
    })
}

/// Reads up to the first note that is cut or damaged.
pub fn read(bytes: &[u8], process: &mut Process) {
    let Ok(mut notes) = NoteIterator::<super::Header>::new(Le, 4, bytes) else { return };
    while let Ok(Some(note)) = notes.next() {
        let contents = note.desc();
        // A note that is too short adds nothing.
        let _: Option<()> = match (note.name(), note.n_type(Le)) {
            (b"CORE", elf::NT_PRSTATUS) => read_thread(contents, process),
            (b"CORE", elf::NT_PRFPREG) => {
                process.threads.last_mut().map(|thread| thread.registers.set_vectors(process.arch, contents))
            }
            (b"CORE", elf::NT_PRPSINFO) => read_identity(contents, process),
            (b"CORE", elf::NT_SIGINFO) => read_signal_details(contents, process),
            (b"CORE", elf::NT_FILE) => read_files(contents, process),
            (b"CORE", elf::NT_AUXV) => {
                process.auxv = word_pairs(contents).take_while(|&(key, _)| key != libc::AT_NULL).collect();
                None
            }
            (b"LINUX", elf::NT_ARM_TLS) => {
                process.threads.last_mut().map(|thread| thread.registers.thread_pointer = contents.u64_at(0))
            }
            // The mask for data comes first, and then the one for code.
            (b"LINUX", NT_ARM_PAC_MASK) => contents.u64_at(8).map(|mask| process.signature_mask = Some(mask)),
            _ => None,
        };
    }
}

/// Adds the thread of an `NT_PRSTATUS` note. The first thread is the one that crashed, though every thread carries the
/// signal.
fn read_thread(status: &[u8], process: &mut Process) -> Option<()> {
    let tid = Tid(status.u32_at(32)?);
    let signal = i16::from_le_bytes(status.array_at(12)?).into();
    let registers = Registers::from_user_regs(process.arch, status.get(112..)?);
    if process.threads.is_empty() && is_fatal(signal) {
        process.signal = process.signal.filter(|known| known.number == signal).or(Some(Signal::plain(signal)));
        process.crashed_tid = Some(tid);
    }
    process.threads.push(StoppedThread { tid, inner_tid: None, name: None, registers });
    Some(())
}

fn read_identity(info: &[u8], process: &mut Process) -> Option<()> {
    process.pid = info.u32_at(24).map(Pid);
    process.command = Some(info.get(56..136)?.c_text().trim_end().into());
    Some(())
}

/// Takes the signal's code and address from an `NT_SIGINFO` note. The kernel writes one for the process, and gcore one
/// after each thread.
fn read_signal_details(info: &[u8], process: &mut Process) -> Option<()> {
    let details = Signal::with_details(info.i32_at(0)?, info.i32_at(8)?, info.u64_at(16)?, info.u32_at(16)?);
    let expected = process.signal.is_some_and(|known| known == Signal::plain(details.number));
    if expected || process.threads.is_empty() && is_fatal(details.number) {
        process.signal = Some(details);
    }
    Some(())
}

fn read_files(note: &[u8], process: &mut Process) -> Option<()> {
    const ENTRY: usize = 24;
    let (count, offset_unit) = (note.u64_at(0)? as usize, note.u64_at(8)?);
    let is_from_gcore = offset_unit == 1;
    let (entries, paths) = note.get(16..)?.split_at_checked(count.checked_mul(ENTRY)?)?;
    for (entry, path) in entries.chunks_exact(ENTRY).zip(paths.split(|&byte| byte == 0)) {
        process.files.push(FileMapping {
            range: entry.u64_at(0)?..entry.u64_at(8)?,
            offset: entry.u64_at(16)?.wrapping_mul(offset_unit),
            path: if is_from_gcore { listed_path(path) } else { without_deleted_mark(path).c_path() },
        });
    }
    Some(())
}
