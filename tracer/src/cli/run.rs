//! `tracer run`

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::recording::{RecordingFlags, Results, ends_recording, parse_duration};
use super::status;
use crate::capture::gpu::{GpuCapture, GpuOptions};
use crate::launch::{Caller, Job, Output, Signals, named_files};
use crate::record::{Recorder, Session, StatusLine, say};
use crate::target::identity;

/// Start a command, record it and its descendants, then report on them
///
/// Under sudo the command runs as you, with your environment. It keeps stdin, stdout, its signals and its exit
/// status, and the report goes to stderr. If recording ends first, the tracer still waits for the command.
/// A deadlock ends the recording and the command, with status 123.
#[derive(Args)]
#[command(after_help = "Example:\n  sudo tracer run -o train.pftrace -- python train.py")]
pub struct Run {
    #[command(flatten)]
    recording: RecordingFlags,
    #[command(flatten)]
    gpu: GpuOptions,
    /// Report on the command and then end it, with status 124, if it still runs after this time
    #[arg(long, value_name = "TIME", value_parser = parse_duration, conflicts_with = "duration")]
    timeout: Option<Duration>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    pub fn execute(self) -> Result<u8> {
        let caller = Caller::detect()?;
        if caller.lost_environment() {
            say("sudo is gone, so the command gets only the variables that sudo let through");
        }
        let mut gpu = GpuCapture::new(&self.gpu);
        let mut job = Job::spawn(&self.command, &caller, &gpu.environment(caller.environment())?)?;
        let rank =
            identity::rank(|name| Some(caller.environment().get(OsStr::new(name))?.to_str()?.to_owned()));
        let (trace, results) = self.recording.open(&caller, job.pid(), rank)?;
        let signals = Signals::block()?;
        let mut session = Session::new(Some(&self.recording.probes))?;
        session.gpu = Some(gpu);
        let library_path = caller.environment().get(OsStr::new("LD_LIBRARY_PATH")).map(OsString::as_os_str);
        session.await_exec(job.pid(), library_path, &named_files(&self.command, caller.environment()))?;
        if let Err(failure) = job.release() {
            say(&failure);
            return Ok(failure.status);
        }

        let started = Instant::now();

        // From here on the job runs, and no failure of the tracer's may end it.
        let own_status = self.record(session, trace, results, &mut job, &signals).unwrap_or_else(|error| {
            say(format_args!("{error:#}"));
            status::FAILED
        });
        let is_late = self.timeout.is_some_and(|timeout| started.elapsed() >= timeout);
        if own_status == status::TIMED_OUT
            || own_status == status::DEADLOCK && (is_late || self.recording.ends_on_deadlock())
        {
            job.end_tree()?;
            return Ok(own_status);
        }
        let job_status = wait_for(&mut job, &signals);
        Ok(if own_status == status::OK { job_status } else { own_status })
    }

    fn record(
        &self,
        session: Session,
        trace: Output,
        results: Results,
        job: &mut Job,
        signals: &Signals,
    ) -> Result<u8> {
        let mut recorder = Recorder::new(session, trace.begin()?, StatusLine::new());
        let (mut is_over, mut timed_out) = (false, false);
        while !is_over && !timed_out && !self.recording.time_is_up(&recorder) && job.try_wait().is_none() {
            is_over = self.recording.handle(&recorder.step(signals)?);
            timed_out = self.timeout.is_some_and(|timeout| recorder.elapsed() >= timeout);
            while let Some(received) = signals.next() {
                is_over |= ends_recording(received.signal);
                // Once the job has the signal, it is too late to see where it was stuck.
                let diagnosed = if is_over { recorder.diagnose() } else { Ok(()) };
                job.forward(received);
                diagnosed?;
            }
        }
        let own_status = results.conclude(recorder, true)?;
        let timed_out = timed_out && job.try_wait().is_none();
        if timed_out {
            say("the command reached --timeout, and is being ended");
        }
        Ok(if timed_out && own_status != status::DEADLOCK { status::TIMED_OUT } else { own_status })
    }
}

/// Passes signals on until the command ends, and returns its status.
fn wait_for(job: &mut Job, signals: &Signals) -> u8 {
    loop {
        while let Some(received) = signals.next() {
            job.forward(received);
        }
        if let Some(status) = job.try_wait() {
            return status;
        }
        // However it ends, it is time to look.
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
    }
}
