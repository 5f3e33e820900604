//! The deaths that a project expects, such as those of its death tests. docs/ci.md describes the file.

use std::path::{Path, PathBuf};

use clap::Args;
use wildmatch::WildMatch;

use crate::base::error::{Error, Result};
use crate::model::timeline::Timeline;
use crate::render::report::signature_descriptions;

#[derive(Args)]
pub struct Expecting {
    /// A file that lists expected deaths by signature or by pattern. They are counted, and get no report. Repeatable
    #[arg(long = "expect", value_name = "FILE")]
    files: Vec<PathBuf>,
}

enum Subject {
    Signature,
    Crash,
    Test,
    Command,
}

struct Rule {
    subject: Subject,
    pattern: WildMatch,
    /// As the file has it.
    text: String,
}

#[derive(Default)]
pub struct Expectations(Vec<Rule>);

fn with_single_spaces(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The error is what the line should have been.
fn parse_rule(text: &str) -> std::result::Result<Rule, &'static str> {
    let (word, pattern) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let subject = match &*word.to_ascii_lowercase() {
        "signature" => Subject::Signature,
        "crash" => Subject::Crash,
        "test" => Subject::Test,
        "command" => Subject::Command,
        _ => return Err("start it with `signature`, `crash`, `test` or `command`, or with # for a comment"),
    };
    let pattern = with_single_spaces(pattern);
    let pattern = match subject {
        _ if pattern.is_empty() => return Err("put a signature or a pattern after the first word"),
        Subject::Signature if pattern.len() != 8 || !pattern.chars().all(|digit| digit.is_ascii_hexdigit()) => {
            return Err("a signature is the eight hex digits that a report gives");
        }
        Subject::Signature => pattern.to_ascii_lowercase(),
        _ => pattern,
    };
    Ok(Rule { subject, pattern: WildMatch::new(&pattern), text: text.into() })
}

fn without_comment(line: &str) -> &str {
    let starts_comment = |&(at, _): &(usize, &str)| line[..at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').find(starts_comment).map_or(line, |(at, _)| &line[..at]).trim()
}

impl Expecting {
    pub fn load(&self) -> Result<Expectations> {
        let mut all = Expectations::default();
        for path in &self.files {
            let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => {
                    Error::new(format!("{}: {error}", path.display()), "save it as UTF-8")
                }
                _ => Error::reading(path, &error),
            })?;
            all.add(&text, path)?;
        }
        Ok(all)
    }
}

impl Expectations {
    /// Adds the rules in a file's text. `path` is for messages.
    pub fn add(&mut self, text: &str, path: &Path) -> Result<()> {
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let lines = (1..).zip(lines.map(without_comment));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let refusal = |remedy| Error::new(format!("{}:{number}: `{line}` is no rule", path.display()), remedy);
            self.0.push(parse_rule(line).map_err(refusal)?);
        }
        Ok(())
    }

    /// The first rule that expects a death. `command` is the process's command line, which the timeline may lack.
    pub fn rule_for(&self, timeline: &Timeline, command: Option<&String>) -> Option<&str> {
        let (hash, descriptions) = (timeline.signature.hash(), signature_descriptions(timeline));
        let fits = |rule: &&Rule| {
            let matches = |text: &String| rule.pattern.matches(&with_single_spaces(text));
            match rule.subject {
                Subject::Signature => matches(&hash),
                Subject::Crash => descriptions.iter().any(matches),
                Subject::Test => timeline.test.as_ref().is_some_and(matches),
                Subject::Command => command.is_some_and(matches),
            }
        };
        self.0.iter().find(fits).map(|rule| rule.text.as_str())
    }
}
