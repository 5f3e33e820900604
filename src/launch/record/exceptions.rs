//! The programs and libraries that `record` leaves alone.

use std::path::Path;

use goblin::elf::{Elf, dynamic, header};

use crate::base::files;
use crate::format::patching::Verdict;

/// The sections of code that rewrites or checks its own instructions, or whose exact addresses the kernel is given.
const SECTIONS_OF_FRAGILE_CODE: [&str; 5] =
    ["xray_instr_map", "__patchable_function_entries", "__mcount_loc", "__rseq_cs", "__jump_table"];
/// This symbol marks the FIPS builds of BoringSSL and AWS-LC, which hash their own code and would notice a patch.
const INTEGRITY_CHECK: &str = "BORINGSSL_integrity_test";
const SANITIZERS: [&str; 4] = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init"];

/// Why a module must not be patched, if it must not.
pub fn verdict_on(elf: &Elf, bytes: &[u8]) -> Option<Verdict> {
    let has_section = |wanted: &str| {
        elf.section_headers.iter().any(|section| elf.shdr_strtab.get_at(section.sh_name) == Some(wanted))
    };
    let has_symbol = |wanted: &[&str]| {
        elf.dynsyms.iter().any(|symbol| elf.dynstrtab.get_at(symbol.st_name).is_some_and(|name| wanted.contains(&name)))
    };
    let mut notes = elf.iter_note_headers(bytes).into_iter().flatten().flatten();
    let has_relocated_code = elf
        .dynamic
        .as_ref()
        .is_some_and(|dynamic| dynamic.info.textrel || dynamic.info.flags & dynamic::DF_TEXTREL != 0);
    if has_section(".go.buildinfo") || has_section(".gopclntab") {
        Some(Verdict::Go)
    } else if has_symbol(&SANITIZERS)
        || elf
            .libraries
            .iter()
            .any(|name| ["libasan.", "libtsan.", "liblsan."].iter().any(|start| name.starts_with(start)))
    {
        Some(Verdict::Sanitizer)
    } else if notes.any(|note| note.name == "coretrace") {
        Some(Verdict::HasOwnRecorder)
    } else if has_relocated_code
        || SECTIONS_OF_FRAGILE_CODE.into_iter().any(has_section)
        || has_symbol(&[INTEGRITY_CHECK])
    {
        Some(Verdict::FragileCode)
    } else {
        None
    }
}

/// What keeps a whole program from being recorded, as words that follow its name. A script is judged by its interpreter
/// only once that runs.
pub fn obstacle_in(program: &Path) -> Option<&'static str> {
    use std::os::unix::fs::MetadataExt;
    let file = files::open_regular(program).ok()?;
    let (bytes, metadata) = (files::map(&file).ok()?, file.metadata().ok()?);
    let elf = Elf::parse(&bytes).ok()?;
    let changes_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != nix::unistd::getuid().as_raw();
    let changes_group = metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != nix::unistd::getgid().as_raw();
    let own_machine = if cfg!(target_arch = "aarch64") { header::EM_AARCH64 } else { header::EM_X86_64 };
    match (elf.interpreter, verdict_on(&elf, &bytes)) {
        _ if !elf.is_64 => Some("is a 32-bit program"),
        _ if elf.header.e_machine != own_machine => Some("is built for another CPU"),
        (_, Some(Verdict::Go)) => Some("is written in Go, whose stacks are its own"),
        // glibc's loader, run by hand, preloads into the program that it is given.
        (None, _) if elf.soname.is_some_and(|name| name.starts_with("ld-linux")) => None,
        (None, _) => Some("is linked statically, so nothing can be preloaded into it"),
        _ if changes_user || changes_group => Some("is setuid or setgid, so the loader preloads nothing into it"),
        (Some(loader), _) if !loader.contains("ld-linux") => Some("does not use glibc"),
        (_, Some(Verdict::Sanitizer)) => Some("is built with a sanitizer"),
        _ => None,
    }
}
