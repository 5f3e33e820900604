//! Fills the names that a bundle lacked from files that are at hand now. Nothing that it had is lost.

use rustc_hash::FxHashMap;

use crate::model::capture::Label;
use crate::model::names::Names;
use crate::model::timeline::{Function, Place};

pub fn fill(stored: &mut Names, fresh: &Names) {
    let mut has_gained = false;
    let mut improve = |stored: &mut Names, old: usize, new: usize| {
        let (function, known) = (&mut stored.functions[old], &fresh.functions[new]);
        if !function.properties.has_symbol && known.properties.has_symbol
            || function.line.is_none() && known.line.is_some()
        {
            *function = Function { properties: std::mem::take(&mut function.properties), ..known.clone() };
            has_gained = true;
        }
    };
    for (address, new) in &fresh.function_at {
        if let Some(old) = stored.function_at.get(address).copied() {
            improve(stored, old.index(), new.index());
        }
    }
    // Two strings with one text must become one name, or a span's end would not find its begin.
    let mut named = FxHashMap::default();
    for (label, &new) in fresh.labels.iter().filter(|(label, _)| matches!(label, Label::Literal(_))) {
        if stored.labels.get(label).is_some_and(|&old| !stored.properties_of(old).has_symbol)
            && fresh.properties_of(new).has_symbol
        {
            let id = *named.entry(new).or_insert_with(|| stored.add(fresh.functions[new.index()].clone()));
            stored.labels.insert(label.clone(), id);
            has_gained = true;
        }
    }
    for &address in fresh.addresses.keys() {
        let (Some(old_id), Some(new_id)) = (stored.function_holding(address), fresh.function_holding(address)) else {
            continue;
        };
        let places = fresh.places_at(address);
        let gains_name = !stored.properties_of(old_id).has_symbol && fresh.properties_of(new_id).has_symbol;
        let gains_line = stored.places_at(address)[0].line.is_none() && places[0].line.is_some();
        if gains_name || gains_line {
            let first = stored.places.len() as u32;
            // The ids in `fresh` mean nothing in `stored`.
            let renumbered =
                |place: &Place| Place { function_id: (!place.is_inlined).then_some(old_id), ..place.clone() };
            stored.places.extend(places.iter().map(renumbered));
            stored.addresses.entry(address).and_modify(|resolved| resolved.places = first..stored.places.len() as u32);
            has_gained = true;
        }
    }
    if has_gained {
        // A stored diagnostic stays only if resolving again gave it too, because its module still lacks a file.
        let still_stands =
            |old: &crate::base::diagnostic::Diagnostic| fresh.diagnostics.iter().any(|new| new.message == old.message);
        stored.diagnostics.retain(still_stands);
    }
}
