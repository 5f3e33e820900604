//! A loop that waits for a queue to shrink, beside a function that fills another queue of the same type.

use std::collections::VecDeque;
use std::hint::black_box;

#[derive(Default)]
struct Backlog {
    lines: VecDeque<String>,
}

#[derive(Default)]
struct Archive {
    names: VecDeque<String>,
}

#[inline(never)]
fn fill_backlog(backlog: &mut Backlog) {
    backlog.lines.push_back(black_box("first").into());
}

#[inline(never)]
fn fill_archive(archive: &mut Archive) {
    archive.names.push_back(black_box("other").into());
}

#[inline(never)]
fn await_room(backlog: *const Backlog) {
    // SAFETY: the caller keeps the backlog alive.
    while !unsafe { &*backlog }.lines.is_empty() {
        // SAFETY: it runs no instruction, and only makes the compiler read the queue again.
        unsafe { std::arch::asm!("") };
    }
}

fn main() {
    let (mut backlog, mut archive) = (Box::<Backlog>::default(), Box::<Archive>::default());
    fill_backlog(black_box(&mut backlog));
    fill_archive(black_box(&mut archive));
    if std::env::args().nth(1).is_some_and(|case| case == "full") {
        await_room(black_box(&*backlog));
    }
}
