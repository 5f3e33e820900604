//! The manual, built in, so that an installed binary can show the pages that its messages refer to.

use std::process::ExitCode;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::console;
use crate::base::error::Result;

macro_rules! pages {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../docs/", $name, ".md")))),*] };
}

/// Each page's name and text: the guides, the ways to record, the reference, and the pages for maintainers.
const PAGES: &[(&str, &str)] = pages!(
    "install" "crash" "why" "hang" "python" "ci" "production"
    "record" "recorder" "intel-pt" "layouts" "funtrace" "xray" "tuning" "marks"
    "commands" "report" "findings" "diagnostics" "page" "gdb" "symbols" "json" "library" "limits" "performance"
    "compatibility"
    "architecture" "testing" "ring-format" "bundle-format"
);

/// Print a page of the manual, or list the pages
#[derive(Args)]
#[command(after_help = "Example:\n  coretrace manual layouts | less")]
pub struct Manual {
    /// The page. Where one page links to another, as to ci.md, its name is that without .md
    #[arg(value_name = "PAGE", value_parser = PossibleValuesParser::new(PAGES.iter().map(|page| page.0)).map(text_of))]
    text: Option<&'static str>,
}

fn text_of(name: String) -> &'static str {
    PAGES.iter().find(|page| page.0 == name).map_or("", |page| page.1)
}

impl Manual {
    pub fn run(self) -> Result<ExitCode> {
        let row = |(name, text): &(&str, &str)| {
            format!("{name:<14} {}\n", text.lines().next().unwrap_or_default().trim_start_matches("# "))
        };
        console::print(self.text.map_or_else(|| PAGES.iter().map(row).collect(), String::from))?;
        Ok(ExitCode::SUCCESS)
    }
}
