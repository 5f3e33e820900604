//! Takes what a target has read through the later stages to every output, and checks that the calls nest.

use std::io::sink;

use crate::base::files::Contents;
use crate::format::bundle;
use crate::model::capture::{Capture, Recording};
use crate::pipeline::{ExplainOptions, Explanation, Input, ReadOptions, Readout, explain, read_bytes};
use crate::read::image::{Image, Locator, Search};
use crate::rebuild::Selection;
use crate::render;
use crate::resolve::Lines;

pub fn of_input(bytes: impl Contents + 'static, options: ReadOptions) {
    read_bytes(bytes, &Input::new("input".as_ref()), options).into_iter().for_each(of_readout);
}

pub fn of_recordings(recordings: Vec<Recording>) {
    let no_files = Locator::new(Search::default()).and_then(|locator| Image::of_identities(Vec::new(), locator));
    of_readout(Readout::new(Capture { recordings, ..Capture::default() }, no_files.expect("no file is opened")));
}

pub fn of_readout(readout: Readout) {
    let selection = Selection { max_calls: Some(200), ..Selection::default() };
    let options =
        ExplainOptions { selection, lines: Lines::AroundCrash, with_rejections: true, ..ExplainOptions::default() };
    let Ok(Explanation { capture, names, timeline, .. }) = explain(readout, &options) else { return };
    for thread in &timeline.lanes {
        let mut ends = Vec::new();
        for call in &thread.calls {
            ends.truncate(call.depth as usize);
            assert!(ends.len() == call.depth as usize && call.start < call.end, "{call:?}");
            assert!(call.end <= ends.last().copied().unwrap_or(0), "{call:?} outlasts its caller");
            ends.push(call.end);
        }
    }
    let report = render::report::full(&timeline, &[]);
    // The page and the bundle take longest, so the report's text picks one input in sixteen for them.
    let lot = crc32fast::hash(report.as_bytes());
    let (gets_all, interleaves) = (lot.is_multiple_of(16), lot & 16 == 0);
    for extension in render::extensions().filter(|&extension| extension != "html" || gets_all) {
        let render = render::for_path(format!("out.{extension}").as_ref(), interleaves);
        render.expect("the extension is known")(&timeline, &mut sink()).ok();
    }
    if gets_all {
        bundle::write(&capture, &names, &[], &mut sink()).ok();
    }
    std::hint::black_box((render::report::brief(&timeline, &[], ""), render::json::report(&timeline, &[])));
}
