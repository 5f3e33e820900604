//! Rust and C++ names as their authors wrote them.

use std::fmt;

/// A string that refuses to grow beyond 64 KiB. A short symbol can refer back to its own parts, and so demangle to
/// gigabytes.
struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() < 1 << 16 { Ok(()) } else { Err(fmt::Error) }
    }
}

pub fn demangle(symbol: &str) -> String {
    // Rust's legacy symbols also parse as C++, so Rust is tried first. Simple C++ symbols parse as Rust too, so a
    // symbol counts as Rust only with the `_R` prefix or the `17h` that starts a legacy hash.
    let may_be_rust = symbol.starts_with("_R") || symbol.contains("17h");
    if may_be_rust && let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    let cxx = || {
        let mut name = Bounded(String::new());
        cpp_demangle::Symbol::new(symbol)
            .ok()?
            .structured_demangle(&mut name, &cpp_demangle::DemangleOptions::new())
            .ok()?;
        Some(name.0)
    };
    symbol.starts_with("_Z").then(cxx).flatten().unwrap_or_else(|| symbol.into())
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_gets_its_own_spelling() {
        assert_eq!(demangle("_ZN4core3ptr13drop_in_place17h0123456789abcdefE"), "core::ptr::drop_in_place");
        assert_eq!(demangle("_RNvCs1234_7mycrate3foo"), "mycrate::foo");
        assert_eq!(demangle("_ZN3net6Socket4readEPci"), "net::Socket::read(char*, int)");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("parse.constprop.0"), "parse.constprop.0");
    }
}
