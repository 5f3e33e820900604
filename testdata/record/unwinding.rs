//! Its argument names what it does. It ends with a fault unless a panic ends it first.

use std::hint::black_box;

struct Guard;

impl Drop for Guard {
    #[inline(never)]
    fn drop(&mut self) {
        black_box(1);
    }
}

#[inline(never)]
fn weigh(load: usize) -> usize {
    assert!(load < 3, "{load} kg is too heavy");
    black_box(load) + 1
}

#[inline(never)]
fn ship(load: usize) -> usize {
    let _guard = Guard;
    black_box(weigh(black_box(load)))
}

struct Parcel {
    _padding: [usize; 4],
    label: *const usize,
}

#[inline(never)]
fn discard(parcel: Box<Parcel>) {
    drop(black_box(parcel));
    black_box(2);
}

#[inline(never)]
fn read_label(parcel: *const Parcel) -> usize {
    // SAFETY: none, since this is the bug.
    unsafe { *(*black_box(parcel)).label }
}

fn main() {
    let way = std::env::args().next_back().unwrap();
    ship(1);
    match way.as_str() {
        "fatal" => drop(black_box(ship(7))),
        "out_of_bounds" => println!("{}", [1, 2][black_box(7)]),
        "bytes" => std::panic::panic_any(b"no message".to_vec()),
        "literal" => panic!("the scale is broken"),
        "in_thread" => drop(std::thread::spawn(|| ship(7)).join()),
        _ => drop(std::panic::catch_unwind(|| ship(7))),
    }
    match way.as_str() {
        "in_thread" | "exits_like_a_panic" => std::process::exit(101),
        _ => {
            let parcel = Box::new(Parcel { _padding: [0; 4], label: std::ptr::without_provenance(8) });
            let dangling = black_box(&raw const *parcel);
            discard(parcel);
            black_box(read_label(dangling));
        }
    }
}
