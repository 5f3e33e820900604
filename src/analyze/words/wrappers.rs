//! Whom a chain of callers names: not the wrapper through which it reached the allocator, and not only the functions
//! that make or destroy an object for their caller.

use crate::analyze::case::{Case, MAX_PLACES};
use crate::model::findings::Clue;
use crate::model::inspection::wrappers::{Forwarder, Forwarding};
use crate::model::timeline::{FunctionId, Place};

/// How many of the program's own functions are looked at for a clue.
pub const MAX_CHAIN: usize = 16;
/// How many constructors or destructors in a row a message goes on through.
const MAX_HELPERS: usize = 3;

impl Case<'_> {
    pub(in crate::analyze) fn forwarding_of(&self, function: FunctionId) -> Option<Forwarding> {
        let is_it = |forwarder: &&Forwarder| match forwarder.inline_depth {
            Some(depth) => {
                let place = self.places_at(forwarder.code_address).get(depth as usize);
                place.is_some_and(|place| place.is_inlined && place.function_id == Some(function))
            }
            None => self.names.function_holding(forwarder.code_address) == Some(function),
        };
        self.inspection.forwarders.iter().find(is_it).map(|forwarder| forwarder.role)
    }

    /// Gives a clue its places from the chain of an allocation or a release, which is innermost first. Wrappers are
    /// passed over, and the second result says how many of the program's own functions that were.
    pub(in crate::analyze) fn past_wrappers<'b>(
        &self,
        chain: impl IntoIterator<Item = &'b Place>,
        clue: Clue,
    ) -> (Clue, usize) {
        let chain = Vec::from_iter(chain);
        let (first, own) = (chain.first().copied(), self.own_among(chain.iter().copied(), MAX_CHAIN));
        let Some((_, callees)) = own.split_last() else {
            return (Clue { places: first.into_iter().cloned().collect(), ..clue }, 0);
        };
        let roles: Vec<Forwarding> = callees.iter().map_while(|place| self.forwarding_of(place.function_id?)).collect();
        // Whatever lies under a wrapper is part of the allocator.
        let passed = roles.iter().rposition(|&role| role == Forwarding::Wrapper).map_or(0, |last| last + 1);
        let helpers = (roles.len() - passed).min(MAX_HELPERS);
        let places: Vec<Place> = own[passed..].iter().take(MAX_PLACES.max(helpers + 2)).copied().cloned().collect();
        let wrapper = passed.checked_sub(1).map(|last| own[last].function.clone());
        let (library_call, holes) = (self.library_call_in(&chain), self.callbacks_in(&chain, passed, places.len()));
        (Clue { places, holes, wrapper, library_call, helpers, ..clue }, passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analyze::sketch::Sketch;
    use Forwarding::{Lifecycle, Wrapper};

    fn account(chain: &[&str], roles: &[(&str, Forwarding)]) -> String {
        let mut sketch = Sketch::crashed_in(&["main"]);
        let call = sketch.recorded(1, -1000, chain);
        for &(name, role) in roles {
            let forwarder = Forwarder { code_address: sketch.code(name), inline_depth: None, role };
            sketch.capture.inspection.forwarders.push(forwarder);
        }
        sketch.case().clue_of("freed", &call).function_and_caller()
    }

    #[test]
    fn the_caller_of_the_outermost_wrapper_is_named() {
        let roles = [("raw_free", Wrapper), ("pool_free", Lifecycle), ("mem_free", Wrapper)];
        let chain = ["raw_free", "pool_free", "mem_free", "expire", "sweep", "main"];
        assert_eq!(account(&chain, &roles), "expire (called by sweep) through mem_free");
    }

    #[test]
    fn a_name_alone_makes_no_wrapper() {
        assert_eq!(account(&["xfree", "expire", "main"], &[]), "xfree (called by expire)");
    }

    #[test]
    fn a_wrapper_that_called_back_into_the_program_hides_nobody() {
        assert_eq!(account(&["evict", "xmalloc", "main"], &[("xmalloc", Wrapper)]), "evict (called by xmalloc)");
    }

    #[test]
    fn a_wrapper_with_no_known_caller_stays() {
        assert_eq!(account(&["xfree"], &[("xfree", Wrapper)]), "xfree");
    }

    #[test]
    fn the_chain_goes_on_past_destructors() {
        let roles = [("tab_destroy", Lifecycle), ("tab_unref", Lifecycle)];
        let named = account(&["tab_destroy", "tab_unref", "close_window", "main"], &roles);
        assert_eq!(named, "tab_destroy (called by tab_unref, called by close_window)");
    }
}
