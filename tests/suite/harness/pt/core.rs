//! Writes the core of a stepped process, for machines whose kernel writes none here. gdb cannot take it, since the
//! stepper is the process's tracer.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use nix::unistd::Pid;
use object::elf;
use procfs::process::{MMPermissions, MMapPath, Process};
use zerocopy::IntoBytes;

const HEADER_SIZE: usize = 64;
const PROGRAM_HEADER_SIZE: usize = 56;

/// A process at its fatal signal.
pub struct Dying {
    pub pid: u32,
    signal: i32,
    /// The notes that concern the whole process.
    notes: Vec<u8>,
    /// The start, the size, the flags and the contents of each mapping.
    segments: Vec<(u64, u64, u32, Vec<u8>)>,
    /// The note of each thread, the crashed one first.
    threads: Vec<(Pid, Vec<u8>)>,
}

fn bytes_of<T>(value: &T) -> &[u8] {
    // SAFETY: it is only given the kernel's structures, which the kernel has filled in whole.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

fn note(kind: elf::NoteType, contents: &[u8]) -> Vec<u8> {
    let mut note = [[5, contents.len() as u32, kind.0].as_bytes(), b"CORE\0\0\0\0", contents].concat();
    note.resize(note.len().next_multiple_of(4), 0);
    note
}

impl Dying {
    pub fn new(pid: u32, info: &libc::siginfo_t) -> Self {
        let read = |name: &str| fs::read(format!("/proc/{pid}/{name}")).unwrap();
        let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
        let (mut segments, mut files, mut paths) = (Vec::new(), Vec::new(), Vec::new());
        for map in Process::new(pid as i32).unwrap().maps().unwrap() {
            let (start, end) = map.address;
            let mut contents =
                vec![0; if map.perms.contains(MMPermissions::READ) { (end - start) as usize } else { 0 }];
            let count = memory.read_at(&mut contents, start).unwrap_or(0);
            contents.truncate(count);
            let rights = [MMPermissions::EXECUTE, MMPermissions::WRITE, MMPermissions::READ];
            let flags = (0..).zip(rights).map(|(bit, right)| u32::from(map.perms.contains(right)) << bit).sum();
            segments.push((start, end - start, flags, contents));
            if let MMapPath::Path(path) = map.pathname {
                files.push([start, end, map.offset / 4096]);
                paths.extend([path.as_os_str().as_encoded_bytes(), b"\0"].concat());
            }
        }
        let mut identity = [0; 136];
        identity[24..28].copy_from_slice(pid.as_bytes());
        let command = read("cmdline").into_iter().map(|byte| if byte == 0 { b' ' } else { byte });
        identity[56..135].iter_mut().zip(command).for_each(|(place, byte)| *place = byte);
        let notes = [
            note(elf::NT_PRPSINFO, &identity),
            note(elf::NT_SIGINFO, bytes_of(info)),
            note(elf::NT_AUXV, &read("auxv")),
            note(elf::NT_FILE, &[[files.len() as u64, 4096].as_bytes(), files.as_bytes(), &paths].concat()),
        ];
        Self { pid, signal: info.si_signo, notes: notes.concat(), segments, threads: Vec::new() }
    }

    /// Add the crashed thread first. A thread that is there already stays as it is.
    pub fn add_thread(&mut self, tid: Pid, registers: &libc::user_regs_struct) {
        let mut status = [0; 336];
        status[12] = self.signal as u8;
        status[32..36].copy_from_slice(tid.as_raw().as_bytes());
        status[112..328].copy_from_slice(bytes_of(registers));
        if self.threads.iter().all(|&(known, _)| known != tid) {
            self.threads.push((tid, note(elf::NT_PRSTATUS, &status)));
        }
    }

    pub fn core(self) -> Vec<u8> {
        let notes: Vec<u8> = self.threads.into_iter().flat_map(|(_, note)| note).chain(self.notes).collect();
        let count = 1 + self.segments.len();
        let mut headers = [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0",
            [elf::ET_CORE.0, elf::EM_X86_64.0, 1, 0].as_bytes(),
            [0, HEADER_SIZE as u64, 0].as_bytes(),
            [0, 0, HEADER_SIZE as u16, PROGRAM_HEADER_SIZE as u16, count as u16, 0, 0, 0].as_bytes(),
        ]
        .concat();
        let mut data = Vec::new();
        let loads = self.segments.into_iter().map(|segment| (elf::PT_LOAD, segment));
        for (kind, (start, size, flags, contents)) in [(elf::PT_NOTE, (0, 0, 0, notes))].into_iter().chain(loads) {
            let offset = HEADER_SIZE + count * PROGRAM_HEADER_SIZE + data.len();
            headers.extend([kind.0, flags].as_bytes());
            headers.extend([offset as u64, start, 0, contents.len() as u64, size, 4].as_bytes());
            data.extend(contents);
        }
        [headers, data].concat()
    }
}
