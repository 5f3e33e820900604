//! Holds each brief report that a test prints to one screen.

const ROWS: usize = 40;
const COLUMNS: usize = 120;
const HEADLINES: [&str; 5] = ["SIG", "Timed out", "No fatal signal", "Ended ", "Exited in"];

/// The lines of each report, from its heading or its headline to the line that offers more.
pub fn reports_in(printed: &str) -> Vec<Vec<&str>> {
    let lines: Vec<&str> = printed.lines().collect();
    let is_last = |line: &&str| line.starts_with("There is more") && line.contains("--full");
    let report = |lines: &[&'_ str]| {
        let headline = lines.iter().rposition(|line| HEADLINES.iter().any(|start| line.starts_with(start)))?;
        let has_heading = headline > 0 && lines[headline - 1].starts_with("==== ");
        lines.last().is_some_and(is_last).then_some(headline - usize::from(has_heading))
    };
    lines.split_inclusive(is_last).filter_map(|lines| Some(lines[report(lines)?..].to_vec())).collect()
}

#[track_caller]
pub fn assert_reports_fit(printed: &str) {
    for lines in reports_in(printed) {
        let rows: usize = lines.iter().map(|line| line.chars().count().div_ceil(COLUMNS).max(1)).sum();
        assert!(rows <= ROWS, "a report takes {rows} rows:\n{}", lines.join("\n"));
        assert!(lines.iter().all(|line| line.trim() != "…"), "a row says nothing:\n{}", lines.join("\n"));
    }
}
