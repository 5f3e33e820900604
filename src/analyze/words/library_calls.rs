//! What a distribution's library did between the program's own functions. A clue lists only the program's, so without
//! this one of them would seem to have made a library's release, or to have called a library's callback.

use crate::analyze::case::Case;
use crate::model::findings::Hole;
use crate::model::timeline::Place;

impl Case<'_> {
    /// The library's function that the program's innermost one called. `chain` is innermost first.
    pub(in crate::analyze) fn library_call_in(&self, chain: &[&Place]) -> Option<String> {
        let own = chain.iter().position(|place| self.is_own(place) || place.ends_native_calls())?;
        let called = chain[..own].iter().rfind(|place| self.is_of_library(place))?;
        (self.is_own(chain[own]) && !called.is_nameless).then(|| called.function.clone())
    }

    /// A hole under each of the program's functions in `chain` that led to the one before it through a library. The
    /// first `passed` of the program's functions are not shown, and the next `shown` are.
    pub(in crate::analyze) fn callbacks_in(&self, chain: &[&Place], passed: usize, shown: usize) -> Vec<Hole> {
        let native = chain.split(|place| place.ends_native_calls()).next().unwrap_or_default();
        let steps = native.split_inclusive(|place| self.is_own(place)).skip(passed).take(shown).enumerate().skip(1);
        let through_library = steps.filter(|(_, step)| step.iter().any(|place| self.is_of_library(place)));
        through_library.map(|(under, _)| Hole { under, functions: Vec::new() }).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::analyze::sketch::Sketch;
    use crate::model::facts::{ModuleFacts, ModuleStatus};

    /// Who made a release with this chain of callers, where the functions named `db_…` are in the module at `path`.
    fn releaser(path: &str, chain: &[&str]) -> String {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let call = sketch.recorded(1, -1000, chain);
        for name in chain.iter().filter(|name| name.starts_with("db_")) {
            let start = sketch.code(name);
            sketch.timeline.modules.push(ModuleFacts {
                path: path.into(),
                file: None,
                build_id: None,
                start,
                end: start + 1,
                bias: 0,
                code: Vec::new(),
                status: ModuleStatus::Verified,
            });
        }
        sketch.case().clue_of("freed", &call).function_and_caller()
    }

    #[test]
    fn a_librarys_release_names_the_call_into_it() {
        let chain = ["db_drop_row", "db_step", "scan", "main"];
        assert_eq!(releaser("/usr/lib/libdb.so", &chain), "scan (called by main) through db_step");
        assert_eq!(releaser("/usr/lib/libc.so.6", &chain), "scan (called by main)");
        assert_eq!(releaser("/opt/shop/libdb.so", &chain), "db_drop_row (called by db_step)");
    }

    #[test]
    fn a_librarys_callback_was_not_called_by_the_program() {
        assert_eq!(releaser("/usr/lib/libdb.so", &["on_row", "db_each", "main"]), "on_row (within main)");
        assert_eq!(releaser("/usr/lib/libdb.so", &["drop", "on_row", "db_each", "main"]), "drop (called by on_row)");
    }
}
