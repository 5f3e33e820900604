//! `summary.md`. Text from a crashed program only ever appears in code blocks that it cannot close.

use super::{Job, shown};
use crate::base::text::printable;

fn block(text: &str) -> String {
    let longest = text.split(|each| each != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{}\n{fence}\n\n", text.trim_end())
}

/// Whole sections, as many as fit in `room` bytes.
pub fn summary(job: &Job, room: usize) -> String {
    const CUT: &str = "The rest does not fit here; see `summary.md` among the job's artifacts.\n";
    let mut sections = vec![format!("## coretrace: {}\n\n", job.tally())];
    if !job.notes.is_empty() {
        sections.push(block(&job.notes.iter().map(|note| printable(note)).collect::<Vec<_>>().join("\n")));
    }
    if !job.expected.is_empty() {
        sections.push(block(&job.expected_lines().join("\n")));
    }
    if job.groups().len() > 1 {
        let causes =
            job.groups().into_iter().map(|group| group.0[0].cause().map(|cause| printable(&cause).into_owned()));
        let with_cause =
            |(line, cause): (String, Option<_>)| cause.map_or(line.clone(), |cause| format!("{line}\n       {cause}"));
        let lines: Vec<String> = job.group_lines(true).into_iter().zip(causes).map(with_cause).collect();
        sections.push(block(&lines.join("\n")));
    }
    for group in job.groups() {
        let (spread, group) = (group.spread(), group.0);
        let signal = group[0].signal.as_deref().unwrap_or("No signal");
        let cores: Vec<String> = group.iter().take(10).map(|crash| shown(&crash.core)).collect();
        let text = format!(
            "{}\nSeen {spread}\nFiles: {}{}",
            group[0].report,
            cores.join(", "),
            if group.len() > cores.len() { ", ..." } else { "" }
        );
        sections.push(format!(
            "### {} × {signal}, signature `{}`\n\n{}",
            group.len(),
            group[0].signature.hash(),
            block(&text)
        ));
    }
    sections.extend(
        job.unreadable
            .iter()
            .map(|(core, error)| format!("### Unreadable core\n\n{}", block(&format!("{}: {error}", shown(core))))),
    );

    let mut text = String::new();
    for section in sections {
        if text.len() + section.len() + CUT.len() > room {
            return if room >= CUT.len() { text + CUT } else { text };
        }
        text += &section;
    }
    text
}
