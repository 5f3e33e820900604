//! Which of a distribution's packages a module came in. It asks only the package databases beside the module's file,
//! and the file itself.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Binary, Module};
use crate::base::files;

/// The folders that packages install code in. A file elsewhere is not worth the search of a database.
const PACKAGED_FOLDERS: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt"];
const RPM_DATABASES: [&str; 2] = ["usr/lib/sysimage/rpm", "var/lib/rpm"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// What the distribution's tools add to the name for its debug package. `None` if the name is that of the source,
    /// from which packages of other names may have been built.
    pub debug_suffix: Option<&'static str>,
}

/// The package of each module, where the system can tell.
pub fn packages_of(modules: &[&Module]) -> Vec<Option<Package>> {
    let mut by_root = BTreeMap::<PathBuf, Vec<usize>>::new();
    for (index, module) in modules.iter().enumerate() {
        if PACKAGED_FOLDERS.iter().any(|folder| module.identity.path.starts_with(folder))
            && let Some(root) = module.root()
        {
            by_root.entry(root).or_default().push(index);
        }
    }
    let mut packages = vec![None; modules.len()];
    for (root, indices) in by_root {
        let paths: Vec<&Path> = indices.iter().map(|&index| modules[index].identity.path.as_path()).collect();
        for ((index, path), of_dpkg) in indices.into_iter().zip(&paths).zip(by_dpkg(&root, &paths)) {
            packages[index] = of_dpkg.or_else(|| by_rpm(&root, path));
        }
    }
    packages.into_iter().zip(modules).map(|(package, module)| package.or_else(|| by_note(module.binary()?))).collect()
}

fn contents(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::Read::read_to_end(&mut files::open_regular(path).ok()?, &mut bytes).ok()?;
    Some(bytes)
}

/// Reads dpkg's lists of files in one pass. The machine that reads a sysroot may lack `dpkg-query`.
fn by_dpkg(root: &Path, paths: &[&Path]) -> Vec<Option<Package>> {
    // A package may list /lib/x for the file that is /usr/lib/x, or the other way round.
    fn outside_usr(path: &[u8]) -> &[u8] {
        path.strip_prefix(b"/usr").unwrap_or(path)
    }
    let database = root.join("var/lib/dpkg");
    let wanted: Vec<&[u8]> = paths.iter().map(|path| outside_usr(path.as_os_str().as_bytes())).collect();
    let mut names = vec![None; paths.len()];
    for entry in database.join("info").read_dir().into_iter().flatten().flatten() {
        let file = entry.file_name();
        let Some(stem) = file.to_str().and_then(|file| file.strip_suffix(".list")) else { continue };
        let list = contents(&entry.path()).unwrap_or_default();
        for (name, path) in names.iter_mut().zip(&wanted) {
            let is_whole_line = |at: usize| {
                let start = memchr::memrchr(b'\n', &list[..at]).map_or(0, |newline| newline + 1);
                outside_usr(&list[start..at + path.len()]) == *path
                    && list.get(at + path.len()).is_none_or(|&end| end == b'\n')
            };
            if memchr::memmem::find_iter(&list, path).any(is_whole_line) {
                *name = stem.split(':').next().map(str::to_owned);
            }
        }
        if names.iter().all(Option::is_some) {
            break;
        }
    }
    let status =
        names.iter().any(Option::is_some).then(|| contents(&database.join("status"))).flatten().unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let package = |name: String| {
        let heading = format!("Package: {name}");
        let paragraph = status.split("\n\n").find(|paragraph| paragraph.lines().any(|line| line == heading))?;
        let version = paragraph.lines().find_map(|line| line.strip_prefix("Version: "))?.into();
        Some(Package { name, version, debug_suffix: Some("-dbgsym") })
    };
    names.into_iter().map(|name| package(name?)).collect()
}

/// rpm's database has several formats, so rpm itself reads it. It is not started where there is none, since it would
/// create one.
fn by_rpm(root: &Path, path: &Path) -> Option<Package> {
    let has_files = |folder: &PathBuf| folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let database = std::path::absolute(RPM_DATABASES.iter().map(|folder| root.join(folder)).find(has_files)?).ok()?;
    let mut query = Command::new("rpm");
    query.arg("--dbpath").arg(database).args([
        "--query",
        "--queryformat",
        "%{NAME} %{VERSION}-%{RELEASE}\\n",
        "--file",
    ]);
    let output = query.arg(path).stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    let (name, version) = std::str::from_utf8(&output.stdout).ok()?.lines().next()?.split_once(' ')?;
    Some(Package { name: name.into(), version: version.into(), debug_suffix: Some("-debuginfo") })
}

/// Reads the note that `ld --package-metadata` writes: a header of 16 bytes, and a JSON object that ends with a NUL.
fn by_note(binary: &Binary) -> Option<Package> {
    let note = binary.section(".note.package")?.bytes.get(12..)?.strip_prefix(b"FDO\0")?;
    let fields: serde_json::Value = serde_json::from_slice(note.split(|&byte| byte == 0).next()?).ok()?;
    let field = |key: &str| fields[key].as_str().filter(|text| text.len() <= 256).map(str::to_owned);
    Some(Package { name: field("name")?, version: field("version")?, debug_suffix: None })
}
