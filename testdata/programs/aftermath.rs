//! Panics that are about earlier ones, and an allocation that fails.

use std::hint::black_box;
use std::sync::Mutex;
use std::thread;

static ROWS: Mutex<Vec<u32>> = Mutex::new(Vec::new());

#[inline(never)]
fn apply_update() {
    ROWS.lock().unwrap()[black_box(3)] += 1;
}

#[inline(never)]
fn read_total() -> u32 {
    ROWS.lock().unwrap().iter().sum()
}

#[inline(never)]
fn parse_port() -> u16 {
    black_box("http").parse().unwrap()
}

#[inline(never)]
fn load_table() -> Vec<u8> {
    vec![1; black_box(1 << 50)]
}

fn main() {
    let case = std::env::var("CASE").unwrap();
    match &*case {
        "allocation" => drop(black_box(load_table())),
        "joined" => drop(black_box(thread::spawn(parse_port).join().unwrap())),
        "unrelated" => drop(thread::spawn(parse_port).join()),
        _ => {}
    }
    drop(thread::spawn(apply_update).join());
    if case == "cascade" {
        drop(thread::spawn(read_total).join());
    }
    black_box(read_total());
}
