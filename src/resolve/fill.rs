//! Fills the names that a bundle lacked from files that are at hand now. Nothing that it had is lost.

use rustc_hash::FxHashMap;

use crate::model::capture::Label;
use crate::model::names::Names;

pub fn fill(stored: &mut Names, fresh: &Names) {
    let mut has_gained = false;
    let mut improve = |stored: &mut Names, old: usize, new: usize| {
        let (function, known) = (&mut stored.functions[old], &fresh.functions[new]);
        if !stored.properties[old].has_symbol && fresh.properties[new].has_symbol
            || function.line.is_none() && known.line.is_some()
        {
            (*function, has_gained) = (known.clone(), true);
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
            let id = *named
                .entry(new)
                .or_insert_with(|| stored.add(fresh.functions[new.index()].clone(), fresh.properties_of(new).clone()));
            stored.labels.insert(label.clone(), id);
            has_gained = true;
        }
    }
    for (address, resolved) in &fresh.addresses {
        let Some(old) = stored.addresses.get_mut(address) else { continue };
        let places = &fresh.places[resolved.places.start as usize..resolved.places.end as usize];
        let (Some(&Some(old_id)), Some(&Some(new_id))) = (old.functions.last(), resolved.functions.last()) else {
            continue;
        };
        let gains_name = !stored.properties[old_id.index()].has_symbol && fresh.properties_of(new_id).has_symbol;
        let gains_line = stored.places[old.places.start as usize].line.is_none() && places[0].line.is_some();
        if gains_name || gains_line {
            old.places = stored.places.len() as u32..(stored.places.len() + places.len()) as u32;
            old.functions = std::iter::repeat_n(None, places.len() - 1).chain([Some(old_id)]).collect();
            stored.places.extend_from_slice(places);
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
