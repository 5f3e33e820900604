//! The debug package that a note on a stripped file names.

use crate::harness::{Sandbox, assert_mentions};

/// The remedy for the stripped module whose name starts with `module`.
fn remedy(sandbox: &Sandbox, arguments: &str, module: &str) -> String {
    let report = sandbox.report(&format!("extract core {arguments}")).report;
    let is_it = |note: &&serde_json::Value| {
        note["code"] == "no-symbols" && note["message"].as_str().unwrap().starts_with(module)
    };
    let note = report["diagnostics"].as_array().unwrap().iter().find(is_it);
    note.unwrap_or_else(|| panic!("{}", report["diagnostics"]))["remedy"].as_str().unwrap().into()
}

/// With the `core` of a crash in the system's zlib. Returns the library's path.
fn crash_in_zlib(sandbox: &Sandbox) -> String {
    sandbox.write("main.c", "long crc32(long, long, int); int main(void) { return crc32(0, 8, 100); }");
    sandbox.run("gcc -g main.c -l:libz.so.1 -o program");
    sandbox.crash("./program");
    sandbox.run("realpath $(gcc -print-file-name=libz.so.1)").trim().into()
}

#[test]
fn dpkg_names_it_and_rpm_does_in_a_sysroot() {
    let sandbox = Sandbox::new();
    let library = crash_in_zlib(&sandbox);
    // The library has names for all that it exports, so its note may be about lines alone.
    let remedy_under = |arguments: &str| {
        let report = sandbox.run(&format!("coretrace extract core {arguments} -o t.txt"));
        report.lines().find(|line| line.starts_with("  libz.so")).expect(&report).to_owned()
    };
    let build_id = sandbox.run(&format!("readelf -n {library} | sed -n 's/.*Build ID: //p'"));
    let package = sandbox.run("dpkg-query -W -f '${Package}-dbgsym ${Version}' zlib1g:$(dpkg --print-architecture)");
    assert_mentions(&remedy_under(""), &[build_id.trim(), &package]);

    // This machine's database says nothing about another machine's file.
    sandbox.run(&format!("install -D {library} root{library}"));
    let unknown = remedy_under("--sysroot root");
    assert!(unknown.contains(build_id.trim()) && !unknown.contains("package"), "{unknown}");

    sandbox.write(
        "z.spec",
        format!(
            "%global __os_install_post %{{nil}}\n%global _build_id_links none\nName: squeeze-libs\nVersion: 1.2\nRelease: 3.el9\n\
             Summary: -\nLicense: MIT\nAutoReqProv: no\n%description\n%install\n\
             install -D {library} %{{buildroot}}{library}\n%files\n{library}\n"
        ),
    );
    sandbox.run(
        "export HOME=$PWD; rpmbuild --quiet -bb z.spec
         rpm --dbpath $PWD/root/var/lib/rpm --install --justdb --nodeps rpmbuild/RPMS/*/*.rpm",
    );
    assert_mentions(&remedy_under("--sysroot root"), &["squeeze-libs-debuginfo 1.2-3.el9"]);
}

#[test]
fn the_files_own_note_names_its_source_and_a_damaged_one_nothing() {
    let sandbox = Sandbox::new();
    let metadata = r#"'--package-metadata={"type":"rpm","name":"shop","version":"4.1-2.fc42"}'"#;
    sandbox.run(&format!("gcc -O2 -s -Xlinker {metadata} $DATA/scenarios/null_write.c -o program"));
    sandbox.crash("./program");
    assert_mentions(&remedy(&sandbox, "", "program"), &["Its build id is", "was built with shop 4.1-2.fc42"]);
    sandbox.run(r#"LC_ALL=C sed -i 's/"name":"shop"/"name":]]]]]]/' program"#);
    assert_mentions(&remedy(&sandbox, "", "program"), &["Its build id is", "Point --search-dir at"]);
}
