//! Version 1 of `summary.json`, which `coretrace ci` writes. Each field is a promised key; docs/ci.md lists them.

use serde::Serialize;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Summary<'a> {
    pub version: u32,
    pub crashes: Vec<Crash<'a>>,
    pub groups: Vec<Group<'a>>,
    pub unreadable: Vec<Unreadable<'a>>,
    pub notes: &'a [String],
}

#[derive(Serialize)]
pub struct Crash<'a> {
    pub core: String,
    pub program: &'a str,
    pub pid: Option<u32>,
    pub signal: Option<&'a str>,
    pub cause: Option<&'a str>,
    pub signature: String,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub files: Vec<String>,
}

#[derive(Serialize)]
pub struct Group<'a> {
    pub signature: String,
    pub description: &'a str,
    pub count: usize,
}

#[derive(Serialize)]
pub struct Unreadable<'a> {
    pub core: String,
    pub error: &'a str,
}
