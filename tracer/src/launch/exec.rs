//! The child's side of starting a job: from `fork`, through being held, to `exec`.
//!
//! The tracer may have threads, so the child must not allocate or take a lock. Everything that it needs is
//! prepared before the fork.

use std::ffi::{CString, OsStr, OsString, c_char};
use std::io::{Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::{env, fmt, ptr};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::stat::stat;
use nix::unistd::{ForkResult, fork};

use super::identity::Identity;
use super::{Environment, capabilities};

/// Where to look when the caller has no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// A child that waits for the word to run its command, and exits if this is dropped or the tracer dies.
pub struct Gate {
    channel: UnixStream,
    program: OsString,
}

/// Why the command did not start.
#[derive(Debug)]
pub struct NotStarted {
    /// What a shell would return, 126 or 127, or 125 when the fault is the tracer's.
    pub status: u8,
    message: String,
}

/// What the child reports when it gives up, followed by an `errno`.
#[derive(Clone, Copy, PartialEq)]
enum Failure {
    Identity,
    NotFound,
    NoInterpreter,
    NotExecutable,
}

impl Failure {
    const ALL: [Self; 4] = [Self::Identity, Self::NotFound, Self::NoInterpreter, Self::NotExecutable];

    fn status(self) -> u8 {
        match self {
            Self::Identity => 125,
            Self::NotExecutable => 126,
            Self::NotFound | Self::NoInterpreter => 127,
        }
    }
}

/// Forks the child, and returns its pid.
pub fn fork_held(
    command: &[OsString],
    environment: &Environment,
    identity: Option<&Identity>,
) -> Result<(nix::unistd::Pid, Gate)> {
    let program = command.first().context("no command to run")?;
    let paths = c_strings(candidates(program, environment))?;
    let arguments = c_strings(command.iter().cloned())?;
    let variables =
        c_strings(environment.iter().map(|(name, value)| [&**name, value].join(OsStr::new("="))))?;
    let (argv, envp) = (pointers(&arguments), pointers(&variables));
    let (channel, mut childs_end) = UnixStream::pair().context("cannot create a socket pair")?;

    // SAFETY: until it execs or exits, the child only makes system calls on what was prepared above.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start a process")? {
        return Ok((child, Gate { channel, program: program.clone() }));
    }
    drop(channel);
    let assumed = identity.map_or(Ok(()), Identity::assume).and_then(|()| capabilities::renounce());
    restore_signals();
    let mut status = Failure::Identity.status();
    if childs_end.read_exact(&mut [0]).is_ok() {
        let (failure, errno) = match assumed {
            Ok(()) => exec_first(&paths, is_path(program), &argv, &envp),
            Err(errno) => (Failure::Identity, errno),
        };
        status = failure.status();
        // Linux has fewer than 256 error numbers.
        let _ = childs_end.write_all(&[failure as u8, errno as u8]);
    }
    // SAFETY: this ends the child without running the tracer's destructors or exit handlers.
    unsafe { libc::_exit(status.into()) }
}

impl Gate {
    /// Lets the child go on, and waits until it has become the command or has ended.
    pub fn open(mut self) -> Result<(), NotStarted> {
        let mut report = [0; 2];
        // The channel closes on exec, and also if a signal has killed the child, as its status will show.
        if self.channel.write_all(&[0]).and_then(|()| self.channel.read_exact(&mut report)).is_err() {
            return Ok(());
        }
        let failure = Failure::ALL.into_iter().find(|&failure| failure as u8 == report[0]);
        let failure = failure.unwrap_or(Failure::NotExecutable);
        let cause = Errno::from_raw(report[1].into()).desc();
        let reason = match failure {
            Failure::Identity => format!("cannot start it as the calling user: {cause}"),
            Failure::NotFound if !is_path(&self.program) => "command not found".into(),
            Failure::NoInterpreter => "its interpreter or loader was not found".into(),
            Failure::NotFound | Failure::NotExecutable => cause.into(),
        };
        Err(NotStarted { status: failure.status(), message: format!("{}: {reason}", self.program.display()) })
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for NotStarted {}

fn is_path(program: &OsStr) -> bool {
    program.as_bytes().contains(&b'/')
}

/// The files that `program` may mean, in the order in which to try them.
fn candidates(program: &OsStr, environment: &Environment) -> Vec<OsString> {
    if is_path(program) {
        return vec![program.into()];
    }
    let path = environment.get(OsStr::new("PATH")).map_or(OsStr::new(DEFAULT_PATH), OsString::as_os_str);
    let folders =
        env::split_paths(path).map(|folder| if folder.as_os_str().is_empty() { ".".into() } else { folder });
    folders.map(|folder| folder.join(program)).filter(|file| !file.is_dir()).map(Into::into).collect()
}

/// The paths that a command line may name: its program's, and each argument.
pub fn named_files(command: &[OsString], environment: &Environment) -> Vec<std::path::PathBuf> {
    let Some((program, arguments)) = command.split_first() else { return Vec::new() };
    candidates(program, environment).iter().chain(arguments).map(Into::into).collect()
}

fn c_strings(strings: impl IntoIterator<Item = OsString>) -> Result<Vec<CString>> {
    let converted = strings.into_iter().map(|string| CString::new(string.into_vec()));
    converted.collect::<Result<_, _>>().context("the command or its environment holds a NUL byte")
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

/// Undoes what the tracer did to its signals. Those that were ignored when it started, as under `nohup`, stay
/// ignored, and `exec` resets the handlers.
fn restore_signals() {
    // SAFETY: the default action runs none of our code. Rust's runtime ignores this signal in every program.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) };
    let _ = SigSet::empty().thread_set_mask();
}

/// Returns only if none of `paths` can be run. `named` says that the user gave the path itself.
fn exec_first(
    paths: &[CString],
    named: bool,
    argv: &[*const c_char],
    envp: &[*const c_char],
) -> (Failure, Errno) {
    let mut outcome = (Failure::NotFound, Errno::ENOENT);
    for path in paths {
        // SAFETY: both arrays end in a null pointer and point to live strings. Given a path with a slash, this
        // adds to `execve` only that a script with no `#!` line goes to the shell.
        unsafe { libc::execvpe(path.as_ptr(), argv.as_ptr(), envp.as_ptr()) };
        let errno = Errno::last();
        match (stat(path.as_c_str()).is_ok(), errno) {
            (true, Errno::ENOENT) => return (Failure::NoInterpreter, errno),
            (true, Errno::EACCES) => outcome = (Failure::NotExecutable, errno),
            (true, _) => return (Failure::NotExecutable, errno),
            // A closed folder is skipped in a search, but is the fault when the user named it.
            (false, Errno::EACCES) if named => outcome = (Failure::NotExecutable, errno),
            (false, _) => {}
        }
    }
    outcome
}
