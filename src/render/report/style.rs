//! The report's few styles.

use anstyle::{AnsiColor, Style};

pub const ALARM: Style = AnsiColor::Red.on_default().bold();
pub const HEADING: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const NOTICE: Style = AnsiColor::Yellow.on_default();
