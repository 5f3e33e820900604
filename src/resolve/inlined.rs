//! Gives inlined functions their ids. They have no entry address, so each is known by its module, name and file.

use rustc_hash::FxHashMap;

use crate::model::names::Names;
use crate::model::timeline::{CodeProperties, Function, FunctionId, Place};

/// The file tells apart two `static` functions of one name.
fn key_of(place: &Place) -> (Option<&str>, &str, Option<&str>) {
    (place.module.as_deref(), &place.function, place.file.as_deref())
}

pub fn identify(Names { functions, places, addresses, .. }: &mut Names) {
    let mut known: FxHashMap<_, FunctionId> =
        places.iter().rev().filter_map(|place| Some((key_of(place), place.function_id?))).collect();
    let mut ids = FxHashMap::default();
    for (&address, resolved) in &*addresses {
        for index in resolved.places.start as usize..resolved.places.end as usize {
            let place = &places[index];
            if place.function_id.is_some() {
                continue;
            }
            let id = known.entry(key_of(place)).or_insert_with(|| {
                functions.push(Function {
                    name: place.function.clone(),
                    file: place.file.clone(),
                    code: address..address,
                    properties: CodeProperties { has_symbol: true, is_only_inlined: true, ..CodeProperties::default() },
                    ..Function::default()
                });
                FunctionId(functions.len() as u32 - 1)
            });
            ids.insert(index, *id);
        }
    }
    for (index, id) in ids {
        places[index].function_id = Some(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::ResolvedAddress;

    #[test]
    fn namesakes_in_two_files_differ_and_the_copies_of_one_function_agree() {
        let mut names = Names::default();
        let out_of_line = names.add(Function { name: "step".into(), ..Function::default() });
        for (index, (file, function_id)) in
            (0..).zip([("a.c", None), ("b.c", None), ("b.c", None), ("a.c", Some(out_of_line))])
        {
            names.places.push(Place {
                function: "step".into(),
                file: Some(file.into()),
                function_id,
                ..Place::default()
            });
            names
                .addresses
                .insert(0x1000 + u64::from(index), ResolvedAddress { places: index..index + 1, is_hook: false });
        }
        identify(&mut names);
        let ids: Vec<_> = names.places.iter().map(|place| place.function_id.unwrap()).collect();
        assert_eq!(ids, [out_of_line, FunctionId(1), FunctionId(1), out_of_line]);
    }
}
