//! Panics in the way that its argument names.

#[inline(never)]
fn weigh(way: &str) -> u32 {
    match way {
        "literal" => panic!("the scale is broken"),
        "index" => [1, 2, 3][way.len()],
        "unwrap" => way.parse().unwrap(),
        "payload" => std::panic::panic_any(7u8),
        _ => panic!("{} kg is too heavy", way.len()),
    }
}

fn main() {
    let way = std::env::args().next_back().unwrap();
    if way == "survived" {
        std::panic::catch_unwind(|| weigh("formatted")).ok();
        std::process::abort();
    }
    println!("{}", weigh(&way));
}
