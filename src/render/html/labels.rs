//! The short names of functions on the page, made longer only where two would otherwise look the same.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::text::printable;
use crate::model::timeline::{Function, Timeline};
use crate::render::words;

/// The ways to spell a function, in order of preference. Namesakes get the first that tells the most of them apart.
const SPELLINGS: [fn(&Function) -> String; 4] = [
    |function| words::short_name(&function.name),
    |function| words::short_name(&function.name) + parameters(&function.name),
    |function| function.name.clone(),
    |function| match words::short_location(function.file.as_ref(), function.line) {
        Some(location) => format!("{} ({location})", words::short_name(&function.name)),
        None => function.name.clone(),
    },
];

/// From the last list of parameters to the end, as `(int) const`.
fn parameters(name: &str) -> &str {
    let mut depth = 0;
    let opens_list = |&(_, character): &(usize, char)| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        character == '(' && depth == 0
    };
    name.char_indices().rev().find(opens_list).map_or("", |(at, _)| &name[at..])
}

/// The label of each of the timeline's functions, at the same index.
pub fn of_functions(timeline: &Timeline) -> Vec<String> {
    let functions = &timeline.functions;
    let plain = |function: &Function| if function.is_label() { function.name.clone() } else { SPELLINGS[0](function) };
    let mut labels: Vec<String> = functions.iter().map(plain).collect();
    let mut namesakes = FxHashMap::<String, Vec<usize>>::default();
    let has_code = |function: &Function| !function.is_label() && !function.properties.has_no_entry;
    for (index, label) in labels.iter().enumerate().filter(|&(index, _)| has_code(&functions[index])) {
        namesakes.entry(label.clone()).or_default().push(index);
    }
    for group in namesakes.values().filter(|group| group.len() > 1) {
        let variety = |spell: &&fn(&Function) -> String| {
            group.iter().map(|&index| spell(&functions[index])).collect::<FxHashSet<_>>().len()
        };
        let best = SPELLINGS.iter().rev().max_by_key(variety).unwrap_or(&SPELLINGS[0]);
        group.iter().for_each(|&index| labels[index] = best(&functions[index]));
    }
    labels.iter().map(|label| printable(label).into()).collect()
}
