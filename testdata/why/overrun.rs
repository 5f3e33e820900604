//! Unsafe code writes past the end of a vector, into the box that follows it.
use std::hint::black_box;

#[inline(never)]
fn culprit_fill(samples: &mut [u64], count: usize) {
    for index in 0..count {
        unsafe { samples.as_mut_ptr().add(index).write_volatile(1000) };
    }
}

#[inline(never)]
fn victim(limit: &&u64) -> u64 {
    **limit + 1
}

fn main() {
    let mut samples = black_box(vec![0u64; 125]);
    let limits = black_box(vec![&7u64; 125]);
    culprit_fill(&mut samples, black_box(130));
    black_box(victim(&limits[black_box(0)]));
}
