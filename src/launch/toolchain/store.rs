//! Where the compiled recorder and its header are kept between commands. A file's name holds a hash of its inputs.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use tempfile::TempDir;

use crate::base::error::{Error, Result};
use crate::base::files::create_folder;
use crate::launch::cache::{Location, store_once};

pub struct Store {
    /// The user's cache, or where there is none, a folder that lasts for one command.
    folder: PathBuf,
    /// A folder that is looked in first, and never written to.
    prebuilt: Option<PathBuf>,
    _scratch: Option<TempDir>,
}

pub fn digest(inputs: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(inputs))
}

pub fn scratch_folder() -> Result<TempDir> {
    TempDir::new().map_err(|error| Error::writing(&std::env::temp_dir(), &error))
}

impl Store {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.into(), prebuilt: None, _scratch: None }
    }

    pub fn open(prebuilt: Option<PathBuf>) -> Result<Self> {
        let mut caches = [Location::Home, Location::Temporary].into_iter().flat_map(Location::open);
        if let Some(folder) = caches.find(|cache| access(cache, AccessFlags::W_OK).is_ok()) {
            return Ok(Self { folder, prebuilt, _scratch: None });
        }
        scratch_folder().map(|scratch| Self { folder: scratch.path().into(), prebuilt, _scratch: Some(scratch) })
    }

    /// The path of the file `name`, whose contents `make` gives if there is none yet.
    pub fn file(&self, name: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<PathBuf> {
        let mut places = self.prebuilt.iter().chain([&self.folder]).map(|folder| folder.join(name));
        if let Some(found) = places.find(|path| path.exists()) {
            return Ok(found);
        }
        let path = self.folder.join(name);
        create_folder(path.parent().unwrap_or(&self.folder))?;
        store_once(&path, make)?;
        Ok(path)
    }
}
