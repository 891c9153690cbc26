//! `tracer attach --inject`.

use nix::sys::signal::Signal;
use tracer_tests::{program, query, wait_for, wait_until};

use super::*;

const BUSY: [&str; 6] = ["compute", "allocate", "sleep", "poll", "epoll", "condvar"];

fn thread_names(pid: u32) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok()).collect()
}

fn has_collector(pid: u32) -> bool {
    thread_names(pid).contains(&"tracer-gpu\n".to_owned())
}

#[test]
fn injections_into_a_busy_program_harm_nothing() {
    let Some(cuda) = cuda() else { return };
    for cycle in 0..cycles() {
        // The fittest thread differs with the company.
        let kinds =
            [&BUSY[..], &["compute", "allocate", "epoll"], &["compute", "poll"], &["allocate", "condvar"]]
                [cycle % 4];
        let mut job = Process::ready(&mut cuda.program("busy", kinds));
        let running = tracer().attach(job.pid(), &["--inject"]);
        job.write_stdin("k");
        job.wait_for_line("LAUNCHED");
        let recording = running.interrupt();
        assert_eq!(saved(recording.assert_status(0)), 1, "{}", *recording);
        job.close_stdin();
        job.wait().assert_status(0);
    }
}

#[test]
fn a_lone_thread_is_injected_through_whatever_it_does() {
    let Some(cuda) = cuda() else { return };
    for kind in ["compute", "sleep", "epoll"] {
        let job = Process::ready(&mut cuda.program("busy", &["alone", kind]));
        let running = tracer().attach(job.pid(), &["--inject"]);
        wait_until("the collector", || !job.is_alive() || has_collector(job.pid()));
        running.interrupt().assert_status(0);
        assert!(job.is_alive(), "{job}");
    }
}

#[test]
fn a_container_needs_no_file_and_its_ids_and_clock_are_translated() {
    let (Some(cuda), Some(unshare)) = (cuda(), program("unshare")) else { return };
    let mut command = cuda.command(unshare);
    command.args([
        "--pid",
        "--fork",
        "--mount-proc",
        "--net",
        "--time",
        "--boottime",
        "1000",
        "--kill-child",
    ]);
    let mut container =
        Process::ready(command.arg(cuda.program("job", &[]).get_program()).args(["init", "say READY", "-"]));
    let children = format!("/proc/{0}/task/{0}/children", container.pid());
    let pid: u32 = wait_for("the job", || fs::read_to_string(&children).ok()?.trim().parse().ok());
    let running = tracer().attach(pid, &["--inject"]);
    tell(&mut container, &["until enabled=1", "launch 3 k 7 10", "sync"]);
    let recording = running.interrupt();
    let sql = "select count(*), (select max(ts) - min(ts) < 500e9 from slice), (select count(*) from thread where tid = 1)
        from flow join slice on slice.id = slice_in where category = 'gpu'";
    assert_eq!(query(&recording.trace, sql), [["3", "1", "0"]]);
    assert_eq!(recording.report()["lost_events"], 0);
    assert!(!cuda.scratch.path("collector").exists());
}

#[test]
fn the_tracers_death_strands_no_thread() {
    let Some(cuda) = cuda() else { return };
    let mut job = Process::ready(&mut cuda.program("busy", &BUSY));
    let before = thread_names(job.pid()).len();
    let running = tracer().attach(job.pid(), &["--inject"]);
    // No polling with sleeps here: the point is to come between the diversion and the filling of the file.
    while thread_names(job.pid()).len() <= before.max(BUSY.len() + 1) && running.process.is_alive() {}
    running.process.signal(Signal::SIGKILL);
    running.process.wait();
    let running = tracer().attach(job.pid(), &["--inject"]);
    running.process.wait_for_line("recording to");
    running.catch_up();
    job.write_stdin("k");
    job.wait_for_line("LAUNCHED");
    assert_eq!(saved(&running.interrupt()), 1);
    job.close_stdin();
    job.wait().assert_status(0);
}

#[test]
fn a_stopped_or_deadlocked_job_is_refused_with_the_reason() {
    let Some(cuda) = cuda() else { return };
    let stopped = Process::ready(&mut cuda.program("busy", &["sleep"]));
    stopped.signal(Signal::SIGSTOP);
    let deadlocked = Process::ready(&mut cuda.program("busy", &["alone", "deadlock"]));
    for (job, reason) in [(stopped, "it is stopped"), (deadlocked, "it is stalled")] {
        let recording = tracer().attach(job.pid(), &["--inject", "--duration", "300ms"]).finish();
        assert_explains(&recording, reason);
        assert!(!has_collector(job.pid()));
    }
}

#[test]
fn cupti_waits_for_the_job_to_initialize_cuda_and_forked_workers_are_left_alone() {
    let Some(cuda) = cuda() else { return };
    let mut job = Process::ready(&mut cuda.program("job", &["worker", "say READY", "-"]));
    let worker = job.wait_for_line("worker ")["worker ".len()..].parse().unwrap();
    let first = tracer().attach(job.pid(), &["--inject"]);
    let claims = || {
        fs::read_dir(format!("/proc/{}/fd", first.process.pid()))
            .unwrap()
            .flatten()
            .flat_map(|entry| fs::read_link(entry.path()))
    };
    wait_until("the tracer to wake the collector", || {
        claims().any(|file| file.to_string_lossy().contains("tracer-gpu-ring"))
    });
    first.interrupt().assert_status(0);
    assert!(!has_mapped(&job, "libcupti") && !has_collector(worker));

    let second = tracer().attach(job.pid(), &[]);
    second.process.wait_for_line("recording to");
    tell(&mut job, &["init", "until enabled=1", "launch 2 k 7 10", "sync"]);
    assert_eq!(saved(&second.interrupt()), 2);
}
