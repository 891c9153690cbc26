//! The jobs that are measured.

use std::process::Command;

use tracer_tests::{Process, torch_python, wait_for};

use crate::Bench;

/// A job that can say how long its unit of work takes now.
pub trait Workload {
    fn pid(&self) -> u32;

    /// Runs for a while, and returns the nanoseconds for one operation.
    fn measure(&mut self) -> f64;
}

pub struct Loop {
    pub process: Process,
    rounds: u32,
}

impl Loop {
    /// `arguments` are those of `workload.c`.
    pub fn start(bench: &Bench, arguments: &str) -> Self {
        Self { process: Process::ready(Command::new(&bench.workload).args(arguments.split(' '))), rounds: 0 }
    }
}

fn word(line: &str, index: usize) -> f64 {
    line.split(' ').nth(index).and_then(|word| word.parse().ok()).expect("a figure")
}

impl Workload for Loop {
    fn pid(&self) -> u32 {
        self.process.pid()
    }

    fn measure(&mut self) -> f64 {
        self.process.write_stdin("\n");
        self.rounds += 1;
        word(&self.process.wait_for_line(&format!("result {} ", self.rounds - 1)), 2)
    }
}

/// The `torch_train` case.
pub struct Training(pub Process);

impl Training {
    pub fn start(bench: &Bench) -> Self {
        let python = torch_python().expect("`cargo xtask bench` installs torch");
        Self(Process::ready(bench.scratch.case("torch_train", python).args(["--seconds", "3600"])))
    }
}

impl Workload for Training {
    fn pid(&self) -> u32 {
        self.0.pid()
    }

    /// The job reports every two seconds. The report that is under way covers time before now.
    fn measure(&mut self) -> f64 {
        let rates = || {
            self.0
                .stdout()
                .lines()
                .filter(|line| line.starts_with("steps/s"))
                .map(|line| word(line, 1))
                .collect::<Vec<_>>()
        };
        let next_whole = rates().len() + 1;
        1e9 / wait_for("two more reports of the training's speed", || rates().get(next_whole).copied())
    }
}
