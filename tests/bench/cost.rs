//! What the tracer itself uses while it records real training. This is steadier than the job's speed.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use crate::Bench;
use crate::figures::{seconds, show, show_rounds};
use crate::workloads::{Training, Workload};

const WARM_UP: Duration = Duration::from_secs(20);
const WINDOW: Duration = Duration::from_secs(10);

fn proc_file(pid: u32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

fn field(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn entries(pid: u32, folder: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(format!("/proc/{pid}/{folder}")).into_iter().flatten().flatten();
    entries.map(move |entry| format!("{folder}/{}", entry.file_name().display()))
}

/// The CPU time of a process's threads and of its descendants, in nanoseconds.
pub fn cpu_ns(pid: u32) -> f64 {
    let of_thread = |task: String| {
        let children = proc_file(pid, &format!("{task}/children"));
        let descendants: f64 =
            children.split_whitespace().filter_map(|child| child.parse().ok()).map(cpu_ns).sum();
        field(&proc_file(pid, &format!("{task}/schedstat")), "").unwrap_or(0.0) + descendants
    };
    entries(pid, "task").map(of_thread).sum()
}

/// The run time of a process's BPF programs, in nanoseconds.
fn bpf_ns(pid: u32) -> f64 {
    let program = |info: String| Some((field(&info, "prog_id:")? as u64, field(&info, "run_time_ns:")?));
    entries(pid, "fdinfo")
        .filter_map(|fd| program(proc_file(pid, &fd)))
        .collect::<BTreeMap<_, _>>()
        .values()
        .sum()
}

pub fn megabytes(pid: u32, name: &str) -> f64 {
    field(&proc_file(pid, "status"), name).unwrap_or(0.0) * 1024.0 / 1e6
}

/// The kernel times BPF programs for as long as the result is kept.
fn time_bpf_programs() -> OwnedFd {
    const BPF_ENABLE_STATS: libc::c_long = 32;
    let run_time = 0u32;
    // SAFETY: the command reads one `u32`, and returns a new descriptor or fails.
    unsafe {
        let fd = libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &raw const run_time, size_of::<u32>());
        assert!(fd >= 0, "cannot time BPF programs: {}", std::io::Error::last_os_error());
        OwnedFd::from_raw_fd(fd as i32)
    }
}

pub fn torch(bench: &Bench) {
    let (job, _timing) = (Training::start(bench), time_bpf_programs());
    let measure = |_| {
        let mut tracer = None;
        let start = seconds(|| {
            drop(tracer.insert(bench.tracer.attach(job.pid(), &[])).process.wait_for_line("recording to"))
        });
        let tracer = tracer.expect("it was just started");
        let pid = tracer.process.pid();
        let size = || fs::metadata(&tracer.trace).map_or(0.0, |file| file.len() as f64);
        let totals = || [cpu_ns(job.pid()), cpu_ns(pid), bpf_ns(pid), size()];
        std::thread::sleep(WARM_UP);
        let before = totals();
        std::thread::sleep(WINDOW);
        let after = totals();
        let [job, own, bpf, bytes] = std::array::from_fn(|index| after[index] - before[index]);
        let memory = megabytes(pid, "VmHWM:");
        let stop = seconds(|| drop(tracer.interrupt()));
        let per_minute = bytes / 1e6 * 60.0 / WINDOW.as_secs_f64();
        [(own + bpf) / job * 100.0, own / job * 100.0, bpf / job * 100.0, start, stop, memory, per_minute]
    };
    let rows = [
        ("tracer and BPF CPU, of the job's", "%"),
        ("  the tracer", "%"),
        ("  the BPF programs", "%"),
        ("from the command to recording", "s"),
        ("from Ctrl-C to exit", "s"),
        ("peak resident memory", "MB"),
        ("trace size", "MB/min"),
    ];
    show_rounds(rows, (0..bench.rounds).map(measure));
}

pub fn soak(bench: &Bench) {
    let job = Training::start(bench);
    let tracer = bench.tracer.attach(job.pid(), &[]);
    for minute in 1..=10 {
        std::thread::sleep(Duration::from_secs(60));
        show(
            &format!("resident memory after minute {minute}"),
            [megabytes(tracer.process.pid(), "VmRSS:")],
            "MB",
        );
    }
    tracer.interrupt().assert_status(0);
}
