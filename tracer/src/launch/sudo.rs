//! What is known about sudo: how to find its process, and what that process still remembers.
//!
//! sudo stays alive as an ancestor of its command, as two processes when it gives the command a terminal of
//! its own (`use_pty`). Their `/proc/PID/environ` is exactly what the user passed. That includes
//! `LD_LIBRARY_PATH` and its kin: the loader hides them from a setuid program by dropping the pointers, and
//! leaves the strings. The user's shell is no use here, because its file lacks all that it has exported since
//! it started, such as a venv.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;

use nix::unistd::{Uid, fchown};
use procfs::process::Process;

use super::Environment;

const MAX_ANCESTORS: usize = 64;

#[derive(Debug)]
pub struct Sudo {
    pid: i32,
    arguments: Vec<OsString>,
    /// What the user had.
    before: Environment,
    /// What sudo gave its command, which is the tracer or an ancestor of it.
    given: Environment,
}

impl Sudo {
    /// The nearest sudo among our ancestors, provided that `user` may have started it.
    pub fn find(user: Uid) -> Option<Self> {
        let mut child = Process::myself().ok()?;
        for _ in 0..MAX_ANCESTORS {
            let parent = Process::new(child.stat().ok()?.ppid).ok()?;
            let status = parent.status().ok()?;
            // Beyond the processes that are root lies no sudo that made us root.
            if status.euid != 0 {
                return None;
            }
            if is_sudo(&parent) {
                // Some versions make root their real user too.
                if ![user.as_raw(), 0].contains(&status.ruid) {
                    return None;
                }
                return Some(Self {
                    pid: parent.pid,
                    arguments: strings(&parent, "cmdline")?,
                    before: variables(&strings(&parent, "environ")?),
                    given: variables(&strings(&child, "environ")?),
                });
            }
            child = parent;
        }
        None
    }

    /// What the user had, plus what they have set on purpose since: on sudo's command line, as in
    /// `sudo RANK=1 tracer`, or in a shell that sudo started.
    pub fn callers_environment(&self, own: Environment) -> Environment {
        let assigned = variables(&self.arguments);
        let deliberate = own
            .into_iter()
            .filter(|(name, value)| assigned.get(name) == Some(value) || self.given.get(name) != Some(value));
        self.before.clone().into_iter().chain(deliberate).collect()
    }

    /// Makes the terminal that sudo created the user's, as the one that it stands for is. The job could
    /// otherwise not open `/dev/stdout` or `$(tty)`. The terminal ends with sudo, so nothing needs undoing.
    pub fn hand_over_terminal(&self, user: Uid) {
        for stream in [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()] {
            // SAFETY: the call only reads a property of an open descriptor.
            let session = unsafe { libc::tcgetsid(stream.as_raw_fd()) };
            if session == self.pid && self.made_a_session() {
                // The job still has its open descriptors if this fails.
                let _ = fchown(stream, Some(user), None);
            }
        }
    }

    /// A session leader whose parent is sudo too is the monitor of a new terminal. One that merely took a login
    /// shell's place is not.
    fn made_a_session(&self) -> bool {
        let parent = Process::new(self.pid).and_then(|sudo| Process::new(sudo.stat()?.ppid));
        parent.is_ok_and(|parent| is_sudo(&parent))
    }
}

/// Distributions that offer two implementations name them `sudo.ws` and `sudo-rs`.
fn is_sudo(process: &Process) -> bool {
    process.exe().is_ok_and(|exe| exe.file_name().is_some_and(|name| name.as_bytes().starts_with(b"sudo")))
}

/// A file of NUL-terminated strings. The kernel's limit on the arguments of `execve` bounds its size.
fn strings(process: &Process, file: &str) -> Option<Vec<OsString>> {
    let mut bytes = Vec::new();
    process.open_relative(file).ok()?.read_to_end(&mut bytes).ok()?;
    Some(bytes.split(|&byte| byte == 0).map(|string| OsStr::from_bytes(string).into()).collect())
}

/// The strings of the form `NAME=value`. Of two with one name the first counts, as it does for `getenv`.
fn variables(strings: &[OsString]) -> Environment {
    let split = |string: &OsString| {
        let bytes = string.as_bytes();
        let equals = bytes.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
        Some((OsStr::from_bytes(&bytes[..equals]).into(), OsStr::from_bytes(&bytes[equals + 1..]).into()))
    };
    strings.iter().rev().filter_map(split).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    fn recovered(arguments: &str, given: &str, own: &str) -> Environment {
        let before = variables(&words("PATH=/venv HOME=/home/me RANK=0 OPTIONS=a=b"));
        let sudo = Sudo { pid: 0, arguments: words(arguments), before, given: variables(&words(given)) };
        sudo.callers_environment(variables(&words(own)))
    }

    #[test]
    fn what_sudo_set_is_undone() {
        let given = "PATH=/secure HOME=/root SUDO_UID=7";
        assert_eq!(
            recovered("sudo tracer run -- env RANK=9 job", given, given),
            variables(&words("PATH=/venv HOME=/home/me RANK=0 OPTIONS=a=b"))
        );
    }

    #[test]
    fn what_the_user_set_through_sudo_stays() {
        let given = "PATH=/secure RANK=1";
        assert_eq!(recovered("sudo RANK=1 tracer", given, given)[OsStr::new("RANK")], "1");
        assert_eq!(
            recovered("sudo -s", "PATH=/secure HOME=/root", "PATH=/other-venv HOME=/root NEW=1"),
            variables(&words("PATH=/other-venv HOME=/home/me RANK=0 OPTIONS=a=b NEW=1"))
        );
    }

    #[test]
    fn only_well_formed_variables_count() {
        assert_eq!(
            variables(&words("A=1 junk =x  A=2 B=")),
            [("A".into(), "1".into()), ("B".into(), "".into())].into()
        );
    }
}
