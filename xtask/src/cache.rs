//! The folder that holds everything installed for builds and tests.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, path};

use anyhow::{Context, Result};

/// What a stamp says while its folder is being filled.
const UNFINISHED: &str = "unfinished";

pub struct Cache(PathBuf);

impl Cache {
    /// `$TRACER_CACHE`, or else `~/.cache/tracer`, which is where the tests look too.
    pub fn open() -> Result<Self> {
        let folder = match env::var_os("TRACER_CACHE") {
            Some(folder) => path::absolute(folder)?,
            None => env::home_dir().context("set HOME or TRACER_CACHE")?.join(".cache/tracer"),
        };
        fs::create_dir_all(&folder).with_context(|| {
            format!("cannot create {}; set TRACER_CACHE to a writable folder", folder.display())
        })?;
        Ok(Self(folder.canonicalize()?))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    /// Returns the folder `name`, after having `install` create it if need be.
    ///
    /// Installed programs remember their own paths, so a folder cannot be built aside and renamed. Instead a
    /// stamp beside it records the recipe once it is whole. An interrupted install or a changed recipe starts
    /// afresh. A folder with no stamp was put there by the developer and is used as it is.
    pub fn ensure(
        &self,
        name: &str,
        recipe: &str,
        install: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.0.join(name);
        let stamp = self.0.join(format!("{name}.recipe"));
        let lock = File::create(self.0.join(format!("{name}.lock")))?;
        lock.lock()?;
        if folder.exists() {
            if fs::read_to_string(&stamp).ok().is_none_or(|stamped| stamped == recipe) {
                return Ok(folder);
            }
            fs::write(&stamp, UNFINISHED)?;
            fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        eprintln!("xtask: installing {}", folder.display());
        fs::write(&stamp, UNFINISHED)?;
        install(&folder).with_context(|| format!("cannot install {}", folder.display()))?;
        fs::write(&stamp, recipe)?;
        Ok(folder)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    /// Whether `ensure` had to install.
    fn installs(cache: &Cache, recipe: &str) -> bool {
        let mut called = false;
        let install = |folder: &Path| {
            called = true;
            Ok(fs::create_dir(folder)?)
        };
        cache.ensure("tool", recipe, install).unwrap();
        called
    }

    #[test]
    fn installs_once_for_each_recipe() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        assert_eq!(
            ["one", "one", "two", "two"].map(|recipe| installs(&cache, recipe)),
            [true, false, true, false]
        );
    }

    #[test]
    fn an_interrupted_install_starts_afresh() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache(folder.path().into());
        let interrupted = cache.ensure("tool", "one", |folder| {
            fs::create_dir_all(folder.join("half"))?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());
        assert!(installs(&cache, "one"));
        assert!(!folder.path().join("tool/half").exists());
    }

    #[test]
    fn a_developers_own_folder_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("tool")).unwrap();
        assert!(!installs(&Cache(folder.path().into()), "one"));
    }
}
