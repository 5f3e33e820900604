//! Gives ids to inlined and interpreted functions. They have no entry address, so each is known by its module, name and
//! file. This runs on a bundle's names too, so it adds only what they lack.

use rustc_hash::FxHashMap;

use crate::model::capture::Capture;
use crate::model::interpreter::InterpretedLine;
use crate::model::names::Names;
use crate::model::timeline::{CodeProperties, Function, FunctionId, Place};

pub fn identify(names: &mut Names, capture: &Capture) {
    mark_interpreters_places(names, capture);
    let mut unidentified = add_interpreted_places(names, capture);
    for (&address, resolved) in &names.addresses {
        let lacks_id = |&index: &u32| names.places[index as usize].function_id.is_none();
        unidentified.extend(resolved.places.clone().filter(lacks_id).map(|index| (index, address)));
    }
    // The file tells apart two `static` functions of one name.
    let key_of = |place: &Place| (place.module.clone(), place.function.clone(), place.file.clone());
    let mut known: FxHashMap<_, FunctionId> =
        names.places.iter().rev().filter_map(|place| Some((key_of(place), place.function_id?))).collect();
    for (index, address) in unidentified {
        let id = known.entry(key_of(&names.places[index as usize])).or_insert_with_key(|(_, name, file)| {
            names.add(Function {
                name: name.clone(),
                file: file.clone(),
                code: address..address,
                properties: CodeProperties { has_symbol: true, has_no_entry: true, ..CodeProperties::default() },
                ..Function::default()
            })
        });
        names.places[index as usize].function_id = Some(*id);
    }
}

fn mark_interpreters_places(names: &mut Names, capture: &Capture) {
    let Some(interpreter) = &capture.interpreter else { return };
    for (_, resolved) in names.addresses.iter().filter(|&(&address, _)| interpreter.has_code_at(address)) {
        resolved.places.clone().for_each(|place| names.places[place as usize].is_in_interpreter = true);
    }
}

/// Returns the index of each new place, with the address of the machine code that runs it.
fn add_interpreted_places(names: &mut Names, capture: &Capture) -> Vec<(u32, u64)> {
    for (index, place) in (0..).zip(&names.places).filter(|(_, place)| place.language.is_some()) {
        let Place { language, function, file, line, .. } = place.clone();
        names
            .interpreted
            .insert(InterpretedLine { language: language.unwrap_or_default(), function, file, line }, index);
    }
    let mut added = Vec::new();
    for stack in capture.threads.iter().map(|thread| &thread.stack) {
        for frame in &stack.interpreted {
            if names.interpreted.contains_key(&*frame.source) {
                continue;
            }
            let (index, host) = (names.places.len() as u32, stack.frames.get(frame.runs_in));
            names.places.push(Place::from(&*frame.source));
            names.interpreted.insert(InterpretedLine::clone(&frame.source), index);
            added.push((index, host.or(stack.frames.last()).map_or(0, |host| host.code_address())));
        }
    }
    added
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
        identify(&mut names, &Capture::default());
        let ids: Vec<_> = names.places.iter().map(|place| place.function_id.unwrap()).collect();
        assert_eq!(ids, [out_of_line, FunctionId(1), FunctionId(1), out_of_line]);
    }
}
