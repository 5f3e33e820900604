//! Version 1 of `summary.json`, which `coretrace ci` writes. Each field is a promised key; docs/json.md lists them.

use serde::Serialize;

use crate::model::ids::Pid;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Summary<'a> {
    pub version: u32,
    pub crashes: Vec<Crash<'a>>,
    pub groups: Vec<Group<'a>>,
    pub expected: Vec<Expected<'a>>,
    pub unreadable: Vec<Unreadable<'a>>,
    pub notes: &'a [String],
}

#[derive(Serialize)]
pub struct Crash<'a> {
    pub core: String,
    pub program: &'a str,
    pub pid: Option<Pid>,
    pub test: Option<&'a str>,
    pub build_id: Option<&'a str>,
    pub time: Option<&'a str>,
    pub signal: Option<&'a str>,
    pub cause: Option<Cause<'a>>,
    pub signature: String,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub files: Vec<String>,
}

#[derive(Serialize)]
pub struct Cause<'a> {
    pub kind: &'static str,
    pub certainty: &'static str,
    pub message: &'a str,
}

#[derive(Serialize)]
pub struct Group<'a> {
    pub signature: String,
    pub description: &'a str,
    pub count: usize,
    pub builds: Vec<Build<'a>>,
    pub first_time: Option<&'a str>,
    pub last_time: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Build<'a> {
    pub program: &'a str,
    pub build_id: Option<&'a str>,
    pub count: usize,
}

#[derive(Serialize)]
pub struct Expected<'a> {
    pub rule: &'a str,
    pub count: usize,
}

#[derive(Serialize)]
pub struct Unreadable<'a> {
    pub core: String,
    pub error: &'a str,
}
