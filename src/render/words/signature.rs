//! A signature's description for a person.

use crate::base::short_name::{UNSCOPED_CALL, is_closure_call, short_name};
use crate::model::timeline::Timeline;

const DIGEST: &str = ", called by way of ";
const CALLER: &str = " < ";

/// The description, with `…` for the callers that only serve to tell signatures apart: the digest of a stripped
/// program's offsets, code in no module, function objects, and the frames of the C and standard libraries.
pub fn brief_signature(timeline: &Timeline) -> String {
    let mut pieces = timeline.signature.0.split(DIGEST);
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    whole.extend(
        pieces.map(|piece| format!("{CALLER}…{}", piece.trim_start_matches(|each: char| each.is_ascii_hexdigit()))),
    );

    let is_glue = |name: &str| {
        ["…", "?", UNSCOPED_CALL].contains(&name)
            || timeline.places.iter().any(|place| place.function == name && place.is_of_runtime())
    };
    let mut links = whole.split(CALLER);
    let mut brief = links.next().unwrap_or_default().to_owned();
    for link in links {
        // A hang's description goes on after its last caller.
        let end = [" waits ", "; "].into_iter().filter_map(|sequel| link.find(sequel)).min().unwrap_or(link.len());
        let (name, sequel) = link.split_at(end);
        if is_closure_call(name) && !is_glue(name) {
            brief += &format!("{CALLER}{}", short_name(name));
        } else if !is_glue(name) {
            brief += &format!("{CALLER}{name}");
        } else if !brief.ends_with('…') {
            brief += &format!("{CALLER}…");
        }
        brief += sequel;
    }
    brief
}
