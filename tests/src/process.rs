//! A child process that cannot outlive its test.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::wait::{PATIENCE, poll};
use crate::{Scratch, terminal};

/// A child in a process group of its own, which is killed when this is dropped.
///
/// Its stdin is a pipe. Its stdout and stderr go to files, so that it never blocks on them. The child also
/// dies with the thread that started it, so that an interrupted test run leaves no deadlock behind.
pub struct Process {
    child: Child,
    command: String,
    logs: Scratch,
    input: Option<File>,
    terminal: Option<File>,
}

/// What a process left behind.
#[derive(Debug, Clone)]
pub struct Finished {
    /// As a shell gives it: the exit code, or 128 plus the fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let logs = Scratch::new();
        let log = |name| append_to(&logs.path(name));
        command.process_group(0).stdin(Stdio::piped()).stdout(log("stdout")).stderr(log("stderr"));
        Self::start(command, logs)
    }

    /// Starts the command as the leader of a session on a new terminal. [`Self::write_stdin`] types on that
    /// terminal, and [`Self::stdout`] is all that it has shown.
    #[track_caller]
    pub fn on_terminal(command: &mut Command) -> Self {
        let terminal = terminal::connect(command).expect("a pseudo-terminal");
        let mut process = Self::start(command, Scratch::new());
        process.input = Some(terminal.try_clone().expect("a free descriptor"));
        process.terminal = Some(terminal);
        process
    }

    #[track_caller]
    fn start(command: &mut Command, logs: Scratch) -> Self {
        // SAFETY: the closure makes one system call and does not allocate.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command:?}: {error}"),
        };
        let input = child.stdin.take().map(|pipe| OwnedFd::from(pipe).into());
        Self { child, command: format!("{command:?}"), logs, input, terminal: None }
    }

    /// Starts the command and waits until it prints `READY`.
    #[track_caller]
    pub fn ready(command: &mut Command) -> Self {
        let process = Self::spawn(command);
        process.wait_for_line("READY");
        process
    }

    /// Runs the command to its end, with nothing on its stdin.
    #[track_caller]
    pub fn run(command: &mut Command) -> Finished {
        let mut process = Self::spawn(command);
        process.close_stdin();
        process.wait()
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has written to stdout so far.
    pub fn stdout(&self) -> String {
        self.drain_terminal();
        read_log(&self.logs.path("stdout"))
    }

    /// All that it has written to stderr so far.
    pub fn stderr(&self) -> String {
        read_log(&self.logs.path("stderr"))
    }

    /// Returns the first whole line of stdout or stderr that contains `text`, once there is one.
    #[track_caller]
    pub fn wait_for_line(&self, text: &str) -> String {
        let find = |log: String| {
            let mut lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            lines.find(|line| line.contains(text)).map(str::to_owned)
        };
        let outcome = poll(|| {
            let ended = !self.is_alive();
            let line = find(self.stdout()).or_else(|| find(self.stderr()));
            (ended || line.is_some()).then_some(line)
        });
        let Some(line) = outcome.flatten() else { panic!("no line with {text:?} came from {self}") };
        line
    }

    #[track_caller]
    pub fn write_stdin(&mut self, text: &str) {
        if let Err(error) = self.input.as_mut().expect("stdin is open").write_all(text.as_bytes()) {
            panic!("cannot write ({error}) to {self}");
        }
    }

    pub fn close_stdin(&mut self) {
        self.input = None;
    }

    /// Closes its terminal, as a lost connection would.
    pub fn hang_up(&mut self) {
        self.drain_terminal();
        (self.input, self.terminal) = (None, None);
    }

    /// Signals this process alone, not its group.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        kill(self.id(), signal).expect("our own child takes signals");
    }

    pub fn is_alive(&self) -> bool {
        self.status().is_none()
    }

    /// Waits for it to end by itself. Its stdin stays open.
    #[track_caller]
    pub fn wait(&self) -> Finished {
        let Some(status) = poll(|| self.status()) else { panic!("no exit within {PATIENCE:?} from {self}") };
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Leaves the child unreaped, so that its id cannot be reused before `drop` kills its group.
    fn status(&self) -> Option<i32> {
        self.drain_terminal();
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(self.id()), flags).expect("our own child can be waited for") {
            WaitStatus::Exited(_, code) => Some(code),
            WaitStatus::Signaled(_, signal, _) => Some(128 + signal as i32),
            _ => None,
        }
    }

    fn drain_terminal(&self) {
        if let Some(mut terminal) = self.terminal.as_ref() {
            // The copy always ends in an error, which says that there is nothing more for now.
            let _ = io::copy(&mut terminal, &mut append_to(&self.logs.path("stdout")));
        }
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.pid().cast_signed())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = killpg(self.id(), Signal::SIGKILL);
        // It may have left the group.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The command, its state and its output, for the message of a failed assertion.
impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let state = self.status().map_or("still running".into(), |status| format!("status {status}"));
        write!(f, "{} ({state})\n--- stdout\n{}--- stderr\n{}", self.command, self.stdout(), self.stderr())
    }
}

impl Finished {
    #[track_caller]
    pub fn assert_status(&self, expected: i32) -> &Self {
        assert!(self.status == expected, "expected status {expected}, got {self}");
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "status {}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

fn append_to(path: &Path) -> File {
    File::options().create(true).append(true).open(path).expect("a log file")
}

fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wait_until;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn passes_input_output_and_status() {
        let mut process = Process::ready(&mut shell("echo READY; read word; echo got $word >&2; exit 7"));
        process.write_stdin("this\n");
        assert_eq!(process.wait().assert_status(7).stderr, "got this\n");
        Process::run(&mut shell("kill -TERM $$")).assert_status(143);
    }

    #[test]
    fn a_terminal_carries_keys_and_signals() {
        let mut process =
            Process::on_terminal(&mut shell("read word </dev/tty; echo got $word; exec sleep 600"));
        process.write_stdin("this\n");
        process.wait_for_line("got this");
        process.hang_up();
        process.wait().assert_status(129);
    }

    #[test]
    #[should_panic(expected = "no line with \"READY\"")]
    fn an_early_exit_fails_the_wait_for_a_line() {
        Process::ready(&mut shell("echo broken"));
    }

    #[test]
    fn dropping_ends_descendants() {
        let process = Process::spawn(&mut shell("sleep 600 & echo /proc/$!/stat; wait"));
        let stat = process.wait_for_line("/proc/");
        drop(process);
        wait_until("the grandchild to end", || {
            fs::read_to_string(&stat).ok().is_none_or(|s| s.contains(") Z "))
        });
    }
}
