//! What libFuzzer calls. fuzz/run links the crate into one program, which runs the target that it is named after.
#![allow(unexpected_cfgs, reason = "fuzz/run passes `--cfg fuzzing`")]

use std::sync::LazyLock;

use crate::base::files::name_of;

/// The allocator of the `coretrace` binary. glibc's gives memory back after each input, and then faults it in again.
#[cfg(fuzzing)]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = name_of(std::env::args_os().next().unwrap_or_default().as_ref());
    super::target(&name).unwrap_or_else(|| panic!("there is no fuzz target `{name}`"))
});

/// A panic cannot unwind out of this function, so it aborts, and libFuzzer saves the input.
///
/// # Safety
///
/// `bytes` is not null, and leads to `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerTestOneInput(bytes: *const u8, length: usize) -> i32 {
    // SAFETY: libFuzzer passes its own copy of the input, and leaves that alone until this returns.
    TARGET(unsafe { std::slice::from_raw_parts(bytes, length) });
    0
}
