//! The other releases of glibc that tests/run unpacks, as options for a compiler that links a program.

/// For compiling too, since a program for an older glibc needs that release's headers.
pub const OLDEST: &str = "--sysroot=$ROOT/target/oldest-glibc/libraries/.. \
    -B$ROOT/target/oldest-glibc/libraries/../usr/lib64 -L$ROOT/target/oldest-glibc/libraries/../usr/lib64 \
    -L$ROOT/target/oldest-glibc/libraries -Wl,--disable-new-dtags,-rpath,$ROOT/target/oldest-glibc/libraries \
    -Wl,--dynamic-linker=$ROOT/target/oldest-glibc/libraries/ld-linux-x86-64.so.2";

pub const CURRENT: &str = "-Wl,--disable-new-dtags,-rpath,$ROOT/target/current-glibc/libraries \
    -Wl,--dynamic-linker=$ROOT/target/current-glibc/libraries/ld-linux-x86-64.so.2";
