//! An output file that is opened early, so that a bad path is noticed at once, but changed only later.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;

use super::identity::{Identity, acting_as};

/// Dropping this without [`Output::begin`] leaves the file system as it was found.
#[derive(Debug)]
pub struct Output {
    file: File,
    path: PathBuf,
    origin: Origin,
    identity: Option<Identity>,
}

#[derive(Debug, PartialEq)]
enum Origin {
    Created,
    Existing,
    /// Our stdout or stderr, which whoever started us has truncated or chosen not to.
    Inherited,
}

impl Output {
    pub fn means_stdout(path: &Path) -> bool {
        matches!(path.to_str(), Some("-" | "/dev/stdout" | "/dev/fd/1" | "/proc/self/fd/1"))
    }

    pub(super) fn open(path: &Path, identity: Option<Identity>) -> Result<Self> {
        let opened = match inherited(path) {
            Some(file) => file.map(|file| (file, Origin::Inherited)),
            None => acting_as(identity.as_ref(), || open_untruncated(path)),
        };
        let (file, origin) = opened.map_err(|error| explain(path, &error, identity.as_ref()))?;
        Ok(Self { file, path: path.into(), origin, identity })
    }

    /// The device and inode, unless it is a stream or a device, which outputs can share.
    pub(super) fn file_id(&self) -> Option<(u64, u64)> {
        let file =
            self.file.metadata().ok().filter(|file| file.is_file() && self.origin != Origin::Inherited)?;
        Some((file.dev(), file.ino()))
    }

    /// Empties the file and hands it over for writing.
    pub fn begin(mut self) -> Result<File> {
        let empty = || {
            if self.origin == Origin::Existing && self.file.metadata()?.is_file() {
                self.file.set_len(0)?;
            }
            self.file.try_clone()
        };
        let file = empty().with_context(|| format!("cannot write {}", self.path.display()))?;
        self.origin = Origin::Existing;
        Ok(file)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.origin == Origin::Created {
            // An empty file that stays behind is not worth a second error.
            let _ = acting_as(self.identity.as_ref(), || {
                let (ours, named) = (self.file.metadata()?, fs::symlink_metadata(&self.path)?);
                if (ours.dev(), ours.ino()) == (named.dev(), named.ino()) {
                    fs::remove_file(&self.path)?;
                }
                Ok(())
            });
        }
    }
}

/// Our own streams are duplicated. Opening them anew would lose their position, and fails for a socket or for
/// a terminal that belongs to root.
fn inherited(path: &Path) -> Option<io::Result<File>> {
    let duplicate = match path.to_str()? {
        _ if Output::means_stdout(path) => io::stdout().as_fd().try_clone_to_owned(),
        "/dev/stderr" | "/dev/fd/2" | "/proc/self/fd/2" => io::stderr().as_fd().try_clone_to_owned(),
        _ => return None,
    };
    Some(duplicate.map(File::from))
}

fn open_untruncated(path: &Path) -> io::Result<(File, Origin)> {
    let mut options = File::options();
    options.write(true).custom_flags(libc::O_NOCTTY);
    match options.clone().create_new(true).open(path) {
        // `create` follows a dangling link, and keeps the kernel's guard on others' files in `/tmp`.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Ok((options.create(true).truncate(false).open(path)?, Origin::Existing))
        }
        created => Ok((created?, Origin::Created)),
    }
}

fn explain(path: &Path, error: &io::Error, identity: Option<&Identity>) -> anyhow::Error {
    let cause =
        error.raw_os_error().map_or_else(|| error.to_string(), |code| Errno::from_raw(code).desc().into());
    let fix = match (error.kind(), identity) {
        (ErrorKind::PermissionDenied, Some(Identity { uid, .. })) => {
            format!(
                "under sudo, files are written as the calling user (uid {uid}), so choose a path open to them"
            )
        }
        (ErrorKind::NotFound, _) => "create its folder first, or choose another path".into(),
        (ErrorKind::IsADirectory, _) => "name a file, not a folder".into(),
        (ErrorKind::StorageFull | ErrorKind::QuotaExceeded, _) => {
            "free some space, or choose another disk".into()
        }
        _ => "choose another path".into(),
    };
    anyhow!("cannot write {}: {cause}; {fix}", path.display())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::{chown, symlink};
    use std::thread;

    use nix::sys::stat::Mode;
    use tracer_tests::{Scratch, root};

    use super::super::Caller;
    use super::*;

    fn open(path: &Path) -> Result<Output> {
        Output::open(path, None)
    }

    #[test]
    fn a_failed_start_changes_nothing() {
        let scratch = Scratch::new();
        let (old, new) = (scratch.write("old", "precious"), scratch.path("new"));
        let outputs = [open(&old).unwrap(), open(&new).unwrap()];
        assert!(new.exists());
        drop(outputs);
        assert_eq!(fs::read_to_string(old).unwrap(), "precious");
        assert!(!new.exists());
    }

    #[test]
    fn a_file_that_took_our_place_is_not_removed() {
        let scratch = Scratch::new();
        let path = scratch.path("new");
        let output = open(&path).unwrap();
        fs::rename(scratch.write("other", "precious"), &path).unwrap();
        drop(output);
        assert!(path.exists());
    }

    #[test]
    fn beginning_replaces_the_contents() {
        let scratch = Scratch::new();
        for path in [scratch.write("old", "a longer text"), scratch.path("new")] {
            open(&path).unwrap().begin().unwrap().write_all(b"short").unwrap();
            assert_eq!(fs::read_to_string(path).unwrap(), "short");
        }
    }

    #[test]
    fn fifos_and_devices_work() {
        let scratch = Scratch::new();
        let fifo = scratch.path("fifo");
        nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
        thread::scope(|scope| {
            let reader = scope.spawn(|| fs::read_to_string(&fifo).unwrap());
            open(&fifo).unwrap().begin().unwrap().write_all(b"through").unwrap();
            assert_eq!(reader.join().unwrap(), "through");
        });
        open(Path::new("/dev/null")).unwrap().begin().unwrap();
    }

    #[test]
    fn stdout_is_not_truncated() {
        tracer_tests::in_own_process(|| {
            let scratch = Scratch::new();
            let log = scratch.write("log", "before ");
            let saved = nix::unistd::dup(io::stdout()).unwrap();
            nix::unistd::dup2_stdout(File::options().append(true).open(&log).unwrap()).unwrap();
            open(Path::new("/dev/stdout")).unwrap().begin().unwrap().write_all(b"after").unwrap();
            nix::unistd::dup2_stdout(saved).unwrap();
            assert_eq!(fs::read_to_string(log).unwrap(), "before after");
        });
    }

    #[test]
    fn errors_name_the_cause_and_the_fix() {
        let scratch = Scratch::new();
        let message = |path: &Path| open(path).unwrap_err().to_string();
        assert!(
            message(&scratch.path("no/file"))
                .contains("no/file: No such file or directory; create its folder")
        );
        assert!(message(scratch.folder()).ends_with("Is a directory; name a file, not a folder"));
    }

    #[test]
    fn under_sudo_the_callers_rights_apply() {
        let Some(()) = root() else { return };
        let (roots, theirs) = (Scratch::new(), Scratch::new());
        chown(theirs.folder(), Some(Caller::NOBODY), None).unwrap();
        let caller = Caller::nobody();

        let made = caller.create_output(theirs.path("trace")).unwrap().begin().unwrap().metadata().unwrap();
        assert_eq!((made.uid(), made.gid()), (Caller::NOBODY, Caller::NOBODY));

        symlink(roots.write("file", "root's"), theirs.path("link")).unwrap();
        for path in [roots.path("new"), roots.path("file"), theirs.path("link")] {
            let message = caller.create_output(path).unwrap_err().to_string();
            assert!(message.contains("Permission denied; under sudo"), "{message}");
        }
        roots.write("new", "this thread is still root");
    }
}
