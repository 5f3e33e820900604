//! Cases for `cargo test` and nextest.

#[cfg(test)]
mod prices {
    #[test]
    fn passes() {}

    #[test]
    fn reads_a_wild_pointer() {
        unsafe { (8 as *const u64).read_volatile() };
    }

    #[test]
    fn waits_for_ever() {
        std::fs::write("/dev/stdout", "\nstuck\n").ok();
        loop {
            std::thread::park();
        }
    }
}
