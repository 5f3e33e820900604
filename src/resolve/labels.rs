//! The names of marks and spans.

use rustc_hash::FxHashMap;

use super::lookup::offset_name;
use crate::base::bytes::Fields;
use crate::base::limits::MAX_TEXT;
use crate::model::capture::Label;
use crate::model::names::Names;
use crate::model::timeline::{CodeProperties, Function};
use crate::read::image::{Image, Module};

/// Gives each label a name. A label that is a code address takes its function, so resolve those addresses first.
pub fn name<'a>(names: &mut Names, labels: impl Iterator<Item = &'a Label>, image: &Image) {
    let mut by_text = FxHashMap::default();
    for label in labels {
        if names.labels.contains_key(label) {
            continue;
        }
        let (text, has_symbol) = match label {
            Label::Code(address) => {
                names.labels.extend(names.function_at.get(address).map(|&function| (label.clone(), function)));
                continue;
            }
            Label::Text(text) | Label::Copied(text) => (text.clone(), true),
            Label::Literal(address) => match image.code_at(*address) {
                Some(bytes) => (bytes[..bytes.len().min(MAX_TEXT)].c_text(), true),
                None => {
                    let module = image.module_at(*address);
                    let trouble =
                        module.and_then(Module::trouble).filter(|trouble| !names.diagnostics.contains(trouble));
                    names.diagnostics.extend(trouble);
                    (offset_name(module, *address), false)
                }
            },
        };
        let id = *by_text.entry(text).or_insert_with_key(|text| {
            let properties = CodeProperties { has_symbol, ..CodeProperties::default() };
            names.add(Function { name: text.clone(), properties, ..Function::default() })
        });
        names.labels.insert(label.clone(), id);
    }
}
