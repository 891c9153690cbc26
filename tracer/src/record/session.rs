//! Keeps the capture side and the resolver in step with each other.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracer_common::kernel::{Loss, Task};

use super::say;
use crate::capture::gpu::GpuCapture;
use crate::capture::{Kernel, clock};
use crate::model::{Event, Pid, Recording, Source};
use crate::resolve::{Change, Resolver};

/// 99 samples a second do not fall in step with the job's own timers, as 100 would.
pub const SAMPLE_PERIOD: Duration = Duration::from_nanos(1_000_000_000 / 99);

pub struct Session {
    pub kernel: Kernel,
    pub resolver: Resolver,
    /// Set it before any process is added.
    pub gpu: Option<GpuCapture>,
    lost: [u64; Loss::ALL.len()],
    is_following: bool,
    is_sampling: bool,
}

impl Session {
    pub fn new() -> Result<Self> {
        // Each traced process and each of its libraries takes a descriptor. The old limit may still do.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        let mut session = Self {
            kernel: Kernel::load()?,
            resolver: Resolver::default(),
            gpu: None,
            lost: Default::default(),
            is_following: false,
            is_sampling: false,
        };
        session.resolver.emit(Event::Start(Recording {
            time: clock::now(),
            unix_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            host: host_name(),
            tracer_version: env!("CARGO_PKG_VERSION").to_owned(),
            sample_period_ns: SAMPLE_PERIOD.as_nanos() as u64,
        }));
        Ok(session)
    }

    /// Finds the threads and descendants of live processes, and their interpreters.
    pub fn adopt(&mut self, pids: &[Pid]) -> Result<()> {
        for pid in pids {
            self.kernel.add_process(*pid)?;
        }
        self.resolver.adopt(&self.kernel.tasks()?);
        self.apply_changes()
    }

    /// Starts to record live processes. Interpreters are found first, so that the first stacks are whole.
    pub fn attach(&mut self, pids: &[Pid]) -> Result<()> {
        self.follow_lifecycle()?;
        self.adopt(pids)?;
        self.kernel.follow_scheduler()?;
        self.sample()?;
        let tasks = self.kernel.tasks()?;
        self.resolver.adopt(&tasks);
        self.resolver.begin(&tasks, || self.kernel.tasks())
    }

    /// Starts to record a child of the tracer from its exec on.
    pub fn await_exec(&mut self, pid: Pid) -> Result<()> {
        self.resolver.ignore_until_exec(pid);
        self.follow_lifecycle()?;
        self.kernel.follow_scheduler()?;
        self.sample()?;
        self.kernel.add_process(pid)?;
        self.kernel.tasks().map(drop)
    }

    fn follow_lifecycle(&mut self) -> Result<()> {
        self.is_following = true;
        self.kernel.follow_lifecycle()
    }

    /// Starts to take CPU samples, unless that has begun.
    pub fn sample(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_sampling, true) {
            Ok(())
        } else {
            self.kernel.sample(SAMPLE_PERIOD)
        }
    }

    /// Lists the threads, and makes sure that the resolver knows them.
    pub fn tasks(&mut self) -> Result<Vec<Task>> {
        let tasks = self.kernel.tasks()?;
        if !self.is_following {
            self.resolver.adopt(&tasks);
        }
        self.pump()?;
        Ok(tasks)
    }

    /// Resolves the records that have arrived. Returns whether that was all of them.
    pub fn pump(&mut self) -> Result<bool> {
        let time = clock::now();
        let caught_up = self.kernel.drain(|record| self.resolver.accept(record));
        if caught_up {
            self.resolver.tick(time);
        }
        self.apply_changes()?;
        if let Some(gpu) = &mut self.gpu {
            gpu.drain(&mut |event| self.resolver.emit(event));
        }
        Ok(caught_up)
    }

    fn apply_changes(&mut self) -> Result<()> {
        for change in self.resolver.take_changes() {
            match (&change, &mut self.gpu) {
                (Change::Mapped(pid), Some(gpu)) => gpu.watch(*pid, self.resolver.modules(*pid)),
                (Change::Gone(pid), Some(gpu)) => gpu.forget(*pid),
                _ => {}
            }
            match change {
                Change::Python(pid, runtime) => self.kernel.set_python(pid, runtime)?,
                Change::Mapped(_) | Change::Gone(_) => {}
            }
        }
        Ok(())
    }

    pub fn count_losses(&mut self) {
        for (loss, counted) in Loss::ALL.into_iter().zip(&mut self.lost) {
            let source = match loss {
                Loss::Scheduler => Source::Scheduler,
                Loss::Sample => Source::Samples,
                Loss::Probe => Source::Probes,
            };
            let count = self.kernel.lost(loss).saturating_sub(*counted);
            if count > 0 {
                *counted += count;
                self.resolver.emit(Event::Lost { time: clock::now(), source, count });
            }
        }
    }

    /// Detaches, and ends the stream of events.
    pub fn stop(&mut self) -> Result<()> {
        self.kernel.stop();
        let time = clock::now();
        while !self.pump()? {}
        if let Some(mut gpu) = self.gpu.take() {
            let saved = gpu.finish(&mut |event| self.resolver.emit(event));
            say(format_args!("INFO saved {saved} GPU records"));
        }
        self.resolver.finish(&self.kernel.threads()?, time);
        self.count_losses();
        self.resolver.emit(Event::End { time });
        Ok(())
    }
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
