//! What `attach` and `run` have in common.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use nix::sys::signal::Signal;

use super::outputs::{self, Json};
use crate::capture::probes::ProbeOptions;
use crate::launch::{Caller, Output};
use crate::model::{Finding, Pid};
use crate::record::{Recorder, host_name, say};
use crate::report;

#[derive(Args)]
pub struct RecordingFlags {
    /// Where to write the trace. {host}, {rank} and {pid} stand for those of the job
    #[arg(short, long, value_name = "FILE", default_value = "tracer-{pid}.pftrace")]
    output: PathBuf,
    /// Also write the report as JSON. It takes the same placeholders, and - means stdout
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Stop recording after this time, such as 10s or 2m
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// What to do when a deadlock is confirmed
    #[arg(long, value_name = "ACTION", value_enum, default_value_t = OnDeadlock::End)]
    on_deadlock: OnDeadlock,
    #[command(flatten)]
    pub probes: ProbeOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum OnDeadlock {
    /// End the recording. `run` also ends the processes that it started
    End,
    /// Print the deadlock and go on recording
    Continue,
}

/// A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration =
        seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| "give a time above zero, such as 500ms, 10s or 2m".to_owned())
}

/// Where a recording ends up, apart from the trace's own file.
pub struct Results {
    pub trace_path: PathBuf,
    json: Json,
}

impl RecordingFlags {
    /// Opens the files of the job whose first process is `pid`.
    pub fn open(&self, caller: &Caller, pid: Pid, rank: Option<u32>) -> Result<(Output, Results)> {
        let values =
            [("{host}", host_name()), ("{rank}", rank.unwrap_or(0).to_string()), ("{pid}", pid.to_string())];
        let trace_path = expand(&self.output, &values);
        let json_path = self.json.as_deref().map(|path| expand(path, &values));
        ensure!(
            !(Output::means_stdout(&trace_path) && json_path.as_deref().is_some_and(Output::means_stdout)),
            "-o and --json name the same file. Give each its own"
        );
        let trace = caller.create_output(&trace_path)?;
        Ok((trace, Results { json: Json::open(caller, json_path.as_deref())?, trace_path }))
    }

    pub fn ends_on_deadlock(&self) -> bool {
        self.on_deadlock == OnDeadlock::End
    }

    /// Returns whether `deadlocks` end the recording, so that its report shows them. If not, prints them.
    pub fn handle(&self, deadlocks: &[Finding]) -> bool {
        for deadlock in deadlocks.iter().filter(|_| !self.ends_on_deadlock()) {
            // The report will have it again.
            let _ = outputs::print(&(report::finding(deadlock) + "\n"), true);
        }
        self.ends_on_deadlock() && !deadlocks.is_empty()
    }

    pub fn time_is_up(&self, recorder: &Recorder) -> bool {
        self.duration.is_some_and(|duration| recorder.elapsed() >= duration)
    }
}

fn expand(template: &Path, values: &[(&str, String)]) -> PathBuf {
    let (mut rest, mut expanded) = (template.as_os_str().as_bytes(), Vec::new());
    while let Some((first, after)) = rest.split_first() {
        let filled = values
            .iter()
            .find_map(|(name, value)| Some((value.as_bytes(), rest.strip_prefix(name.as_bytes())?)));
        let (part, after) = filled.unwrap_or((std::slice::from_ref(first), after));
        expanded.extend_from_slice(part);
        rest = after;
    }
    OsString::from_vec(expanded).into()
}

pub fn ends_recording(signal: Signal) -> bool {
    matches!(signal, Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT)
}

impl Results {
    /// Ends the recording and publishes its report. Returns the exit status that the report calls for.
    pub fn conclude(self, recorder: Recorder, stdout_is_taken: bool) -> Result<u8> {
        let report = recorder.finish()?;
        let status =
            outputs::publish(&report, self.json, stdout_is_taken || Output::means_stdout(&self.trace_path))?;
        say(format_args!("wrote {}. Open it at https://ui.perfetto.dev", self.trace_path.display()));
        Ok(status)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_each_placeholder_once() {
        let values = [("{host}", "{pid}".to_owned()), ("{pid}", "7".to_owned())];
        assert_eq!(expand(Path::new("{host}/{pid}-{pid}{other}"), &values), Path::new("{pid}/7-7{other}"));
    }

    #[test]
    fn reads_durations() {
        assert_eq!(parse_duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("2m"), Ok(Duration::from_secs(120)));
        for bad in ["0", "0s", "-1", "nan", "1e99", "soon", ""] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
