//! The name under which ctest started a process. ctest does not tell its tests their names, so the command is looked up
//! in the lists of tests that CMake has written into the build folder.

use std::io::{Read, read_to_string};
use std::path::{Path, PathBuf};

use crate::base::bytes::Fields;
use crate::base::files::open_regular;
use crate::model::ids::Pid;
use crate::model::inspection::RunningTest;
use crate::read::target::startup::{Environment, Startup};

const LIST: &str = "CTestTestfile.cmake";
/// ctest gives each test one of these variables.
const SIGNS_OF_CTEST: [&str; 2] = ["CTEST_INTERACTIVE_DEBUG_MODE", "DASHBOARD_TEST_FROM_CTEST"];
const MAX_LISTS: usize = 4096;
const MAX_LIST_SIZE: u64 = 16 << 20;

/// `None` unless exactly one test has the process's command.
pub fn test_of(pid: Option<Pid>, startup: &Startup, environment: &Environment) -> Option<RunningTest> {
    if SIGNS_OF_CTEST.iter().all(|variable| environment.get(variable).is_none()) {
        return None;
    }
    let arguments: Vec<String> = startup.arguments.iter().map(|argument| argument.c_text()).collect();
    // A test starts in its build folder unless it says otherwise, and its program usually lies there.
    let working_folder = pid.and_then(|pid| std::fs::read_link(format!("/proc/{pid}/cwd")).ok());
    let program = startup.arguments.first().map(|program| program.c_path());
    let clues = program.into_iter().chain(working_folder).chain(environment.get("PWD").map(Fields::c_path));
    let mut roots = clues.filter_map(|path| {
        Some(path.ancestors().filter(|folder| folder.is_absolute() && folder.join(LIST).is_file()).last()?.to_owned())
    });
    let names = roots.find_map(|root| Some(tests_with_command(root, &arguments)).filter(|names| !names.is_empty()))?;
    let [name] = <[String; 1]>::try_from(names).ok()?;
    Some(RunningTest { name, tid: None })
}

fn tests_with_command(root: PathBuf, arguments: &[String]) -> Vec<String> {
    let (mut names, mut folders) = (Vec::new(), vec![root]);
    for _ in 0..MAX_LISTS {
        let Some(folder) = folders.pop() else { break };
        let list = open_regular(&folder.join(LIST)).and_then(|file| read_to_string(file.take(MAX_LIST_SIZE)));
        for (command, words) in commands_in(&list.unwrap_or_default()) {
            match (command, &words[..]) {
                ("subdirs", subfolders) => folders.extend(subfolders.iter().map(|name| folder.join(name))),
                ("add_test", [name, listed @ ..]) if is_same_command(listed, arguments) => names.push(name.clone()),
                _ => {}
            }
        }
    }
    // A list has each test once for each configuration.
    names.dedup();
    names
}

/// ctest starts a program by its whole path, also where the list has only its name.
fn is_same_command(listed: &[String], arguments: &[String]) -> bool {
    let (Some((program, listed)), Some((path, arguments))) = (listed.split_first(), arguments.split_first()) else {
        return false;
    };
    Path::new(path).ends_with(program) && listed == arguments
}

/// The name and the arguments of each command in a list. CMake writes one to a line.
pub fn commands_in(list: &str) -> impl Iterator<Item = (&str, Vec<String>)> {
    list.lines().filter_map(|line| line.trim_start().split_once('(')).map(|(name, rest)| (name, words_of(rest)))
}

/// The arguments of a CMake command, from after its `(`. Each is bare, in quotes, or in brackets such as `[=[…]=]`.
fn words_of(mut rest: &str) -> Vec<String> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_start();
        let Some((word, after)) = bracketed(rest).or_else(|| quoted(rest)).or_else(|| bare(rest)) else { return words };
        words.push(word);
        rest = after;
    }
}

fn bracketed(text: &str) -> Option<(String, &str)> {
    let (signs, body) =
        text.strip_prefix('[')?.split_once('[').filter(|(signs, _)| signs.bytes().all(|sign| sign == b'='))?;
    body.split_once(&format!("]{signs}]")).map(|(word, rest)| (word.into(), rest))
}

fn quoted(text: &str) -> Option<(String, &str)> {
    let (mut word, mut characters) = (String::new(), text.strip_prefix('"')?.chars());
    loop {
        match characters.next()? {
            '"' => return Some((word, characters.as_str())),
            '\\' => word.push(characters.next()?),
            other => word.push(other),
        }
    }
}

fn bare(text: &str) -> Option<(String, &str)> {
    let (word, rest) = text.split_at(text.find([' ', ')'])?);
    (!word.is_empty()).then(|| (word.into(), rest))
}

#[test]
fn a_commands_arguments_come_in_three_forms() {
    let words = words_of(r#"[=[reads [big] files]=] "/b/my test" "say \"hi\" \$5" bare "")"#);
    assert_eq!(words, ["reads [big] files", "/b/my test", "say \"hi\" $5", "bare", ""]);
}
