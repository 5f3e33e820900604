//! `--help`, the man pages, the completions, and the examples and links of the manual.

use std::path::Path;

use regex_lite::Regex;

use crate::harness::{Sandbox, assert_mentions, text};

#[test]
fn every_command_has_an_example_and_a_man_page() {
    let sandbox = Sandbox::new();
    sandbox.run("coretrace man man/man1");
    let help = sandbox.run("coretrace --help");
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&command| command != "help").collect();
    assert_eq!(commands.len(), 15);
    for command in commands {
        let help = sandbox.run(&format!("coretrace {command} --help"));
        let example = format!("coretrace {command}");
        assert_mentions(help.split_once("\nExample").unwrap().1, &[&example]);
        assert_mentions(
            &sandbox.run(&format!("LC_ALL=C MANWIDTH=200 man -M man coretrace-{command}")),
            &["SYNOPSIS", "Example", &example],
        );
    }
    assert_mentions(&sandbox.run("LC_ALL=C man -M man coretrace"), &["coretrace-extract(1)"]);
}

#[test]
fn each_shell_completes() {
    let sandbox = Sandbox::new();
    let bash = r#"source <(coretrace completions bash); COMP_WORDS=(coretrace extract --s); COMP_CWORD=2
                  _coretrace coretrace --s extract; echo "${COMPREPLY[*]}""#;
    assert_eq!(sandbox.run(bash), "--snapshot --sysroot --search-dir --substitute-path\n");
    let fish = sandbox
        .run("HOME=$PWD fish -N -c 'coretrace completions fish | source; complete -C \"coretrace g\"' | cut -f1");
    assert_eq!(fish, "gdb-script\n");
    let zsh = "mkdir own; coretrace completions zsh >own/_coretrace; zsh -n own/_coretrace
               zsh -fc 'fpath=(own $fpath); autoload compinit; compinit -uD; echo $_comps[coretrace]'";
    assert_eq!(sandbox.run(zsh), "_coretrace\n");
}

#[test]
fn the_binary_holds_every_page_and_no_message_cites_a_file_of_the_checkout() {
    let sandbox = Sandbox::new();
    sandbox.run("for page in $ROOT/docs/*.md; do coretrace manual $(basename $page .md) | cmp - $page; done");
    assert_mentions(&sandbox.run("coretrace manual"), &["symbols        Binaries, symbols and sources"]);
    sandbox.run("grep -rhoP 'coretrace manual \\K[a-z-]+' $ROOT/src | sort -u | xargs -n1 coretrace manual");
    let in_code = sandbox.attempt("grep -rn --include=*.rs 'docs/' $ROOT/src | grep -v -e ': *//' -e include_str");
    assert_eq!(text(&in_code.stdout), "");
}

fn pages() -> Vec<(String, String)> {
    let paths = Sandbox::new().run("ls $ROOT/README.md $ROOT/docs/*.md $DATA/formats/README.md");
    paths.lines().map(|path| (path.into(), std::fs::read_to_string(path).unwrap())).collect()
}

/// Numbers, units of time and the width of columns differ from run to run.
fn without_figures(text: &str) -> String {
    let figures = Regex::new(r"\b(0x[0-9a-f]+|[0-9a-f]{8}\b|[0-9][0-9.]*( (ns|µs|ms|s)\b)?)").unwrap();
    figures.replace_all(text, "N").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn every_console_example_prints_what_it_shows() {
    let block = Regex::new(r"(?s)```console\n(.*?)```").unwrap();
    let mut commands_run = 0;
    for (path, page) in pages().iter().filter(|(_, page)| block.is_match(page)) {
        let sandbox = Sandbox::new();
        sandbox.run("cp $ROOT/docs/examples/{Makefile,*.c,*.py} .; make -s");
        let sessions: String = block.captures_iter(page).map(|found| format!("\n{}", &found[1])).collect();
        for example in sessions.split("\n$ ").skip(1) {
            let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
            if let Some(program) = command.strip_prefix("ulimit -c unlimited; ") {
                sandbox.crash(program);
                continue;
            }
            let printed = without_figures(&text(&sandbox.attempt(&format!("exec 2>&1; {command}")).stdout));
            let mut rest = printed.as_str();
            for line in shown.lines().flat_map(|line| line.split('…')).map(without_figures) {
                let found = rest.split_once(&line);
                rest = found.unwrap_or_else(|| panic!("{path}: `{command}` did not print {line:?} in:\n{rest}")).1;
            }
            commands_run += 1;
        }
    }
    assert!(commands_run >= 9, "{commands_run}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|each: char| !each.is_alphanumeric() && each != '-' && each != '_', "")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target =
                if found[1].is_empty() { path.clone().into() } else { Path::new(&path).with_file_name(&found[1]) };
            let has_heading = |wanted: regex_lite::Match| {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            broken.extend(
                (!target.exists() || !found.get(2).is_none_or(has_heading)).then(|| format!("{path}: {}", &found[0])),
            );
        }
    }
    assert_eq!(broken.join("\n"), "");
}
