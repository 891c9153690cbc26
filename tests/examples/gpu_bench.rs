//! Floods a release build of the tracer with records from the CUPTI double. Run it as root on an idle machine:
//! `cargo run -p tracer-tests --example gpu_bench -- target/release/tracer`

use std::env;
use std::process::ExitCode;

use tracer_tests::{FakeCuda, Tracer};

const RECORDS: u64 = 5_000_000;
const RATE: f64 = 1e6;
const MOST_NS: f64 = 100.0;

fn main() -> ExitCode {
    let tracer = Tracer::new(env::args_os().nth(1).expect("give the path of the tracer"));
    let cuda = FakeCuda::new(12).expect("NVIDIA's headers are installed");
    let recording =
        tracer.run(&[], &cuda.program("job", &["init", &format!("flood {RECORDS} {RATE}")])).finish();
    let report = recording.assert_status(0).report();
    let figure = |name: &str| -> f64 {
        let value = recording.stdout.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        value.expect("the job prints its figures")
    };
    let (cost, rate, lost, kernels) =
        (figure("cost"), figure("rate"), &report["lost_events"], &report["gpu"]["kernels"]);
    println!("collector: {cost} ns of CPU for each record (at most {MOST_NS})");
    println!(
        "pipeline:  {rate} records a second, {kernels} of {} kernels saved, {lost} records lost",
        RECORDS / 2
    );
    let met = cost <= MOST_NS && rate >= RATE * 0.99 && *lost == 0 && *kernels == RECORDS / 2;
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
