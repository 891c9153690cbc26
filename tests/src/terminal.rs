//! A pseudo-terminal for a child.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal, signal};

const SIZE: libc::winsize = libc::winsize { ws_row: 40, ws_col: 120, ws_xpixel: 0, ws_ypixel: 0 };

/// Makes a new terminal the command's own, and returns its other end, which never blocks.
pub fn connect(command: &mut Command) -> io::Result<File> {
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    let master = File::options().read(true).write(true).custom_flags(flags).open("/dev/ptmx")?;
    let fd = master.as_raw_fd();
    // SAFETY: `fd` is open, the size outlives its call, and the last call returns a new descriptor.
    let slave = unsafe {
        Errno::result(libc::unlockpt(fd))?;
        Errno::result(libc::ioctl(fd, libc::TIOCSWINSZ, &SIZE))?;
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        File::from_raw_fd(Errno::result(libc::ioctl(fd, libc::TIOCGPTPEER, flags))?)
    };
    command.env("TERM", "xterm").stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave);
    // SAFETY: the closure only makes system calls, and installs no handler.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
            // A test run in the background or under `nohup` has inherited some of these as ignored.
            for key in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTSTP] {
                signal(key, SigHandler::SigDfl)?;
            }
            Ok(())
        })
    };
    Ok(master)
}
