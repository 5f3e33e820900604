//! The recorder on aarch64, under qemu-user, and its cores on this machine.

use crate::harness::{Sandbox, assert_mentions};
use crate::scenarios::{EVERYTHING, Scenario};

pub const SYSROOT: &str = "/usr/aarch64-linux-gnu";

pub fn crash(compiler: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::with_program(compiler, source);
    crash_program(&sandbox);
    sandbox
}

pub fn crash_program(sandbox: &Sandbox) {
    // qemu writes the guest's core itself, and the filter keeps the kernel's core of qemu small.
    sandbox.attempt(&format!("ulimit -c unlimited; echo 0 >/proc/self/coredump_filter; qemu-aarch64 -cpu max,pauth-impdef=on -s 262144 -L {SYSROOT} ./program"));
    sandbox.run("mv qemu_program_*.core core");
}

fn check(c: &str, cxx: &str, names: &[&str]) {
    let faults = names.iter().flat_map(|name| {
        let scenario = Scenario::named(name);
        let found = crash(scenario.compiler(c, cxx), &scenario.path)
            .report(&format!("extract core program --sysroot {SYSROOT}"));
        let has_faulted =
            [&found.report["signal"], &found.report["fault"]].iter().any(|signal| signal["name"] == "SIGSEGV");
        let mut notes = found.notes();
        notes.retain(|&note| note != "fault-handled");
        notes.sort_unstable();
        assert_eq!(
            notes,
            ["module-unverified", "not-analysed"][..1 + usize::from(has_faulted)],
            "{name}: {:#}",
            found.report
        );
        // Under gcc's instrumentation for this CPU, a call that an exception leaves logs a return.
        let kinds: Vec<_> = EVERYTHING
            .iter()
            .copied()
            .filter(|&kind| kind != "notes" && !(kind == "unwound" && name.ends_with("pp")))
            .collect();
        scenario.faults(found, &kinds)
    });
    assert_eq!(faults.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn gcc() {
    let names = [
        "null_write.c",
        "long_jump.c",
        "recursive_jump.c",
        "own_handler.c",
        "exited_thread.c",
        "null_call.c",
        "libc_callback.c",
        "untraced_catcher.cpp",
    ];
    check("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-g++", &names);
}

#[test]
fn clang() {
    check(
        "clang --target=aarch64-linux-gnu",
        "clang++ --target=aarch64-linux-gnu",
        &["large_frames.c", "wrapped_ring.c", "caught_exception.cpp"],
    );
}

#[test]
fn signed_return_addresses() {
    let sandbox = crash("aarch64-linux-gnu-gcc -static -mbranch-protection=pac-ret", "scenarios/null_write.c");
    assert_mentions(&sandbox.run("aarch64-linux-gnu-objdump -d --disassemble=save program"), &["paciasp"]);
    let found = sandbox.extract();
    assert_eq!((&found.stack()[..3], found.stack().last()), (&["store", "save", "main"][..], Some(&"_start")));
    assert_eq!(
        (&found.report["threads"][0]["stack"][2]["start"], &found.report["signal"]["address"]),
        (&"observed".into(), &"0x8".into())
    );
}

/// qemu signs with 48 address bits, so the test moves the signatures to where a kernel with 39 has them.
#[test]
fn signatures_are_stripped_with_the_cores_own_mask() {
    const NT_ARM_PAC_MASK: u32 = 0x406;
    const MASK: u64 = 0x007f_ff80_0000_0000;
    let sandbox = crash("aarch64-linux-gnu-gcc -static -mbranch-protection=pac-ret", "scenarios/null_write.c");
    let found = sandbox.extract_changed(|core| {
        let words = core.segments.iter_mut().flat_map(|segment| segment.bytes.as_chunks_mut::<8>().0);
        let is_signed_code = |word: &&mut [u8; 8]| {
            (0x40_0000..0x50_0000).contains(&(u64::from_le_bytes(**word) << 16 >> 16)) && word[6] != 0
        };
        words.filter(is_signed_code).for_each(|word| word[5] = 0x5a);
        core.notes.push((NT_ARM_PAC_MASK, b"LINUX\0".to_vec(), [MASK.to_le_bytes(); 2].concat()));
    });
    assert_eq!((&found.stack()[..3], found.stack().last()), (&["store", "save", "main"][..], Some(&"_start")));
}

#[test]
fn a_handled_fault_at_zero_shows_and_a_signal_in_a_system_call_is_none() {
    for (cause, address) in [("*(volatile int *)(long)sink = 1", Some("0x0")), ("raise(SIGSEGV)", None)] {
        let sandbox = Sandbox::new();
        let source = "FN void on_fault(int number) { abort(); } int main(void) { signal(SIGSEGV, on_fault); CAUSE; }";
        sandbox.write("main.c", format!("#include \"scenario.h\"\n{source}"));
        sandbox.run(&format!("aarch64-linux-gnu-gcc -static -O2 '-DCAUSE={cause}' main.c -o program"));
        crash_program(&sandbox);
        assert_eq!(sandbox.extract().report["fault"]["address"].as_str(), address);
    }
}

#[test]
fn a_wrong_memory_tag_is_named() {
    let source = "#include <sys/mman.h>\n#include <sys/prctl.h>
        int main(void) {
            prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE | PR_MTE_TCF_SYNC, 0, 0, 0);
            char *block = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_MTE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            *(volatile char *)(block + (3ul << 56)) = 1;
            return prctl(PR_GET_DUMPABLE);
        }";
    let sandbox = Sandbox::new();
    sandbox.write("main.c", source);
    sandbox.run("coretrace cc aarch64-linux-gnu-gcc -static -O2 main.c -o program");
    crash_program(&sandbox);
    assert_mentions(sandbox.extract().report["signal"]["meaning"].as_str().unwrap(), &["memory tag"]);

    // qemu raises no fault under asynchronous checks, so an ordinary one is given that code.
    const NT_SIGINFO: u32 = 0x5349_4749;
    let late = Sandbox::with_core("gcc", "scenarios/null_write.c").extract_changed(|core| {
        core.notes.iter_mut().filter(|note| note.0 == NT_SIGINFO).for_each(|note| note.2[8] = 8);
    });
    assert_mentions(late.report["signal"]["meaning"].as_str().unwrap(), &["memory tag", "earlier"]);
    assert!(late.report["signal"]["address"].is_null());
}
