//! Rust and C++ names as their authors wrote them.

mod cxx;

pub fn demangle(symbol: &str) -> String {
    // Rust's legacy symbols also parse as C++, so Rust is tried first. Simple C++ symbols parse as Rust too, so a
    // symbol counts as Rust only with the `_R` prefix or the `17h` that starts a legacy hash.
    let may_be_rust = symbol.starts_with("_R") || symbol.contains("17h");
    if may_be_rust && let Ok(name) = rustc_demangle::try_demangle(symbol) {
        return format!("{name:#}");
    }
    cxx::demangle(symbol).unwrap_or_else(|| symbol.into())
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

    #[test]
    fn constraints_and_template_lambdas_do_not_leave_a_name_mangled() {
        for (symbol, name) in [
            ("_Z3oneITk5SmalliEiPT_QgtstS0_Li1E", "int one<int>(int*)"),
            ("_Z5TypedITk4TypeiEiPT_", "int Typed<int>(int*)"),
            ("_ZNK2ns3BoxIlE3twoIiTkSt8integraliEEiPT_T0_", "int ns::Box<long>::two<int, int>(int*, int) const"),
            ("_ZN2ns3BoxIlE3putITkSt14convertible_toIT_EiEEiPS4_l", "ns::Box<long>::put<…>(…)"),
            ("_ZN3BoxC2ITkN2ns3BigEiEET_", "Box::Box<…>(…)"),
            ("_Z3reqIiQrQT__XplfL0p_Li1EEEiPS0_", "req<int>(…)"),
            ("_ZN3BoxIiEFeqERKS0_S2_Q5SmallIT_E", "Box<int>::operator==(Box<int> const&, Box<int> const&)"),
            ("_ZZ5outerITkN2ns3BigEiEiPT_ENKUlvE_clEv", "outer<…>(…)::{local}(…)"),
            (
                "_ZZN1W3runEPiENKUlTyPT_E_clIiEEDaS2_",
                "auto W::run(int*)::{lambda(auto:1*)#1}::operator()<int>(int*) const",
            ),
            ("_Z99999999999999999999Tk", "_Z99999999999999999999Tk"),
            ("_ZéTkLi", "_ZéTkLi"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
