//! `.html`: one page that holds its own data and code, and makes no request.

mod calls;
mod data;
mod findings;
mod labels;
mod model;
mod stack;
mod switched;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use base64::engine::general_purpose::STANDARD;
use base64::write::EncoderWriter;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::model::findings::FindingKind;
use crate::model::ids::Tid;
use crate::model::timeline::{Lane, Timeline};

const MARKUP: &str = include_str!("page.html");
const STYLES: [&str; 2] = [include_str!("theme.css"), include_str!("layout.css")];

/// The page's scripts, which are joined into one module without their `import` lines. So each comes after those that it
/// imports, an import takes one line, and no two share a top-level name.
const SCRIPTS: &[&str] = &[
    include_str!("script/dom.js"),
    include_str!("script/calls.js"),
    include_str!("script/model.js"),
    include_str!("script/format.js"),
    include_str!("script/state.js"),
    include_str!("script/palette.js"),
    include_str!("script/looks.js"),
    include_str!("script/highlights.js"),
    include_str!("script/compression.js"),
    include_str!("script/scale.js"),
    include_str!("script/tracks.js"),
    include_str!("script/cuts.js"),
    include_str!("script/navigation.js"),
    include_str!("script/opening.js"),
    include_str!("script/ruler.js"),
    include_str!("script/rows.js"),
    include_str!("script/marks.js"),
    include_str!("script/clues.js"),
    include_str!("script/axis.js"),
    include_str!("script/chart.js"),
    include_str!("script/overview.js"),
    include_str!("script/legend.js"),
    include_str!("script/source.js"),
    include_str!("script/copy.js"),
    include_str!("script/report.js"),
    include_str!("script/tabs.js"),
    include_str!("script/tables.js"),
    include_str!("script/details.js"),
    include_str!("script/summary.js"),
    include_str!("script/stack.js"),
    include_str!("script/search.js"),
    include_str!("script/order.js"),
    include_str!("script/events.js"),
    include_str!("script/totals.js"),
    include_str!("script/functions.js"),
    include_str!("script/threads.js"),
    include_str!("script/panels.js"),
    include_str!("script/pointer.js"),
    include_str!("script/keys.js"),
    include_str!("script/link.js"),
    include_str!("script/main.js"),
];

pub fn write(timeline: &Timeline, out: &mut (dyn Write + Send)) -> io::Result<()> {
    let threads = in_order(timeline);
    let calls = calls::pack(timeline, &threads);
    let model = serde_json::to_vec(&model::describe(timeline, &threads, &calls))?;
    let (head, rest) = MARKUP.split_once("<!-- styles -->").expect("page.html has a place for styles");
    let (body, end) = rest.split_once("<!-- data and script -->").expect("page.html has a place for the script");
    write!(out, "{head}<style>\n{}</style>{body}", STYLES.concat())?;
    write_data("model-data", &model, out)?;
    write_data("call-data", &calls.bytes, out)?;
    writeln!(out, "<script type=\"module\">")?;
    for line in SCRIPTS.iter().flat_map(|script| script.lines()).filter(|line| !line.starts_with("import ")) {
        writeln!(out, "{line}")?;
    }
    write!(out, "</script>{end}")
}

/// The threads that the findings involve lie beside the crashed one, in the order of the evidence.
fn in_order(timeline: &Timeline) -> Vec<&Lane> {
    // A thread that faulted later is another victim, and no cause.
    let (later, causes): (Vec<_>, Vec<_>) =
        timeline.findings.iter().partition(|each| each.kind == FindingKind::LaterFault);
    let clues = causes.into_iter().chain(later).flat_map(|finding| &finding.evidence);
    let involved: Vec<Tid> = clues.filter_map(|clue| clue.tid).collect();
    let mut threads = timeline.lanes_by_interest();
    let rank = |lane: &Lane| involved.iter().position(|&tid| tid == lane.tid).unwrap_or(usize::MAX);
    threads.sort_by_key(|lanes| (!lanes[0].has_crashed, rank(&lanes[0])));
    threads.into_iter().flatten().collect()
}

/// Embeds `bytes` as gzip in base64, so that nothing from the crashed process can be taken for markup.
fn write_data(id: &str, bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
    write!(out, "<script type=\"text/plain\" id=\"{id}\">")?;
    let mut gzip = GzEncoder::new(EncoderWriter::new(&mut *out, &STANDARD), Compression::new(3));
    gzip.write_all(bytes)?;
    gzip.finish()?.finish()?;
    writeln!(out, "</script>")
}
