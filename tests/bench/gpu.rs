//! Floods the collector and the pipeline behind it with records from the CUPTI double.

use tracer_tests::FakeCuda;

use crate::Bench;
use crate::figures::show_rounds;

const RECORDS: u64 = 5_000_000;
const RATE: f64 = 1e6;

pub fn flood(bench: &Bench) {
    let cuda = FakeCuda::new(12).expect("`cargo xtask bench` installs NVIDIA's headers");
    let round = |_| {
        let job = cuda.program("job", &["init", &format!("flood {RECORDS} {RATE}")]);
        let recording = bench.tracer.run(&[], &job).finish();
        let report = recording.assert_status(0).report();
        let figure = |name: &str| -> f64 {
            let value =
                recording.stdout.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
            value.expect("the job prints its figures")
        };
        // Every other record is a launch.
        let saved = report["gpu"]["kernels"].as_f64().expect("a count") * 2.0 / RECORDS as f64;
        [
            figure("cost"),
            figure("rate") / 1e6,
            saved * 100.0,
            report["lost_events"].as_f64().expect("a count"),
        ]
    };
    let rows = [
        ("the collector's CPU for a record, from a double", "ns"),
        ("records offered", "million/s"),
        ("kernels saved", "%"),
        ("lost", "records"),
    ];
    show_rounds(rows, (0..bench.rounds).map(round));
}
