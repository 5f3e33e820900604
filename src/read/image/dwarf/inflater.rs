//! Inflates a zlib stream step by step. Unlike flate2's, this state can be copied, and so resumed later from any step.

use std::ffi::c_int;
use std::ptr::NonNull;

use libz_rs_sys::{Z_NO_FLUSH, Z_OK, Z_STREAM_END, z_stream};

/// Bounds what one call of zlib gets, so that a length which the stream does not bear out allocates little.
const MAX_STEP: usize = 1 << 20;

pub struct Inflater {
    stream: z_stream,
    /// How many bytes of the compressed input have been used.
    pub consumed: usize,
}

// SAFETY: the stream owns its state, and its pointers to input and output are followed only within `step`, which sets
// them first.
unsafe impl Send for Inflater {}
// SAFETY: all that a shared reference allows is `inflateCopy`, which only reads its source.
unsafe impl Sync for Inflater {}

impl Inflater {
    pub fn new() -> Option<Self> {
        // `inflateCopy` refuses a stream that has no place for output, even an empty one.
        let mut stream = z_stream { next_out: NonNull::dangling().as_ptr(), ..z_stream::default() };
        let (version, size) = (libz_rs_sys::zlibVersion(), size_of::<z_stream>() as c_int);
        // SAFETY: the stream is a valid default one, and the version and size are the library's own.
        let status = unsafe { libz_rs_sys::inflateInit_(&mut stream, version, size) };
        (status == Z_OK).then(|| Self { stream, consumed: 0 })
    }

    pub fn try_clone(&self) -> Option<Self> {
        let mut stream = z_stream::default();
        // SAFETY: the source was initialised by `new` or by this call, and the destination is writable.
        let status = unsafe { libz_rs_sys::inflateCopy(&mut stream, &self.stream) };
        // A failed copy may point to the source's state, so it must not become an `Inflater` that frees it.
        (status == Z_OK).then(|| Self { stream, consumed: self.consumed })
    }

    /// Appends exactly `length` bytes to `output`. `input` is the whole compressed stream, and the same in each call.
    pub fn append(&mut self, input: &[u8], length: usize, output: &mut Vec<u8>) -> Option<()> {
        let end = output.len().checked_add(length)?;
        while output.len() < end {
            let before = (self.consumed, output.len());
            let status = self.step(input, (end - output.len()).min(MAX_STEP), output)?;
            if ![Z_OK, Z_STREAM_END].contains(&status) || before == (self.consumed, output.len()) {
                return None;
            }
        }
        Some(())
    }

    /// True if the stream has no more bytes, and its checksum is right.
    pub fn has_ended_well(&mut self, input: &[u8]) -> bool {
        let mut excess = Vec::new();
        self.step(input, 1, &mut excess) == Some(Z_STREAM_END) && excess.is_empty()
    }

    fn step(&mut self, input: &[u8], room: usize, output: &mut Vec<u8>) -> Option<c_int> {
        let input = input.get(self.consumed..)?;
        let offered = input.len().min(u32::MAX as usize);
        output.try_reserve(room).ok()?;
        (self.stream.next_in, self.stream.avail_in) = (input.as_ptr(), offered as u32);
        (self.stream.next_out, self.stream.avail_out) = (output.spare_capacity_mut().as_mut_ptr().cast(), room as u32);
        // SAFETY: the stream is initialised. It has just been given `offered` readable bytes and `room` writable ones,
        // and zlib has filled those of the latter that it no longer counts as available.
        let status = unsafe {
            let status = libz_rs_sys::inflate(&mut self.stream, Z_NO_FLUSH);
            output.set_len(output.len() + room - self.stream.avail_out as usize);
            status
        };
        self.consumed += offered - self.stream.avail_in as usize;
        Some(status)
    }
}

impl Drop for Inflater {
    fn drop(&mut self) {
        // SAFETY: the stream is initialised, and is not used again.
        unsafe { libz_rs_sys::inflateEnd(&mut self.stream) };
    }
}
