//! Lua and SQLite, from the sources that cargo fetched.

use std::path::Path;
use std::process::Command;

use super::{ROOT, Sandbox};

fn crate_folder(name: &str) -> String {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked"])
        .current_dir(ROOT)
        .output()
        .unwrap();
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == name).unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap().display().to_string()
}

impl Sandbox {
    /// `compiler` includes its flags.
    pub fn build_lua(&self, compiler: &str, output: &str) {
        self.build_with_lua(compiler, "lua_host.c", output);
    }

    /// `host` is in testdata/workloads.
    pub fn build_with_lua(&self, compiler: &str, host: &str, output: &str) {
        let lua = format!("{}/lua-5.4.*", crate_folder("lua-src"));
        self.run(&format!("{compiler} -DLUA_USE_POSIX -I {lua} {lua}/*.c $DATA/workloads/{host} -lm -o {output}"));
    }

    pub fn build_sqlite(&self, compiler: &str, output: &str) {
        let sqlite = format!("{}/sqlite3", crate_folder("libsqlite3-sys"));
        self.run(&format!("{compiler} -I {sqlite} {sqlite}/sqlite3.c $DATA/workloads/sqlite_host.c -lm -o {output}"));
    }
}
