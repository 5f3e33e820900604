//! JUnit XML, with one failed case for each crash.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Job, shown};
use crate::base::text::printable;

pub fn write(job: &Job, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new_with_indent(out, ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let (failures, errors) = (job.crashes.len(), job.unreadable.len());
    let counts = [("tests", failures + errors), ("failures", failures), ("errors", errors)]
        .map(|(key, count)| (key, count.to_string()));
    let attributes =
        || [("name", "coretrace")].into_iter().chain(counts.iter().map(|(key, count)| (*key, count.as_str())));
    writer.create_element("testsuites").with_attributes(attributes()).write_inner_content(|writer| {
        writer
            .create_element("testsuite")
            .with_attributes(attributes())
            .write_inner_content(|writer| cases(job, writer))
            .map(drop)
    })?;
    Ok(())
}

fn cases(job: &Job, writer: &mut Writer<&mut dyn Write>) -> io::Result<()> {
    // GitLab shows only the first of several cases with one name, so the core is part of it.
    let mut case = |class: &str, name: &str, outcome: &str, message: &str, text: &str| {
        let case = writer
            .create_element("testcase")
            .with_attributes([("classname", &*printable(class)), ("name", &*printable(name))]);
        case.write_inner_content(|writer| {
            writer
                .create_element(outcome)
                .with_attribute(("message", &*printable(message)))
                .write_text_content(BytesText::new(text))
                .map(drop)
        })
        .map(drop)
    };
    for crash in &job.crashes {
        let test = crash.test.as_ref().map_or(String::new(), |test| format!("{test}: "));
        case(
            &crash.program,
            &format!("{test}{} ({})", crash.signature.0, shown(&crash.core)),
            "failure",
            &crash.message(),
            &crash.report,
        )?;
    }
    job.unreadable.iter().try_for_each(|(core, error)| case("unreadable", &shown(core), "error", error, error))
}
