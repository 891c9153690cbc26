//! Recordings from real GPUs, played through the double, the collector, the ring and the writer.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;
use serde_json::Value;
use tracer_tests::{gpu_traces, queries};

use super::*;

/// The count and the total nanoseconds for each device, stream and name.
type Totals = BTreeMap<[String; 3], [u64; 2]>;

/// Turns a trace of torch.profiler's into commands for the job, and sums its GPU work.
fn script(file: &Path) -> (String, Totals) {
    let mut text = Vec::new();
    GzDecoder::new(File::open(file).unwrap()).read_to_end(&mut text).unwrap();
    let trace: Value = serde_json::from_slice(&text).unwrap();
    let categories = ["kernel", "gpu_memcpy", "gpu_memset", "cuda_runtime"];
    let kind = |event: &Value| categories.iter().position(|category| event["cat"] == *category);
    let events: Vec<_> = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|event| Some((kind(event)?, event)))
        .collect();
    let micros = |event: &Value, key| event[key].as_f64().unwrap();
    let first = events.iter().map(|(_, event)| micros(event, "ts")).fold(f64::MAX, f64::min);
    let (mut lines, mut totals, mut last) = (String::new(), Totals::new(), 0);
    for (kind, event) in events {
        let [start, duration] =
            [micros(event, "ts") - first, micros(event, "dur")].map(|time| (time * 1000.0).round() as u64);
        let (end, name) = (start + duration, event["name"].as_str().unwrap());
        let [correlation, id, device, stream, bytes] = ["correlation", "cbid", "device", "stream", "bytes"]
            .map(|key| event["args"][key].as_u64().unwrap_or(0));
        last = end.max(last);
        if kind == 3 {
            writeln!(lines, "call {start} {end} {correlation} {id}").unwrap();
            continue;
        }
        writeln!(lines, "work {start} {end} {correlation} {kind} {device} {stream} {bytes} {name}").unwrap();
        let key = [
            format!("GPU {device}"),
            format!("Stream {stream}"),
            [name, "Memcpy", "Memset"][kind].to_owned(),
        ];
        let [count, total] = totals.entry(key).or_default();
        (*count, *total) = (*count + 1, *total + duration);
    }
    (format!("epoch {last}\n{lines}"), totals)
}

#[test]
fn every_real_recording_keeps_its_counts_and_durations() {
    let (Some(folder), Some(cuda)) = (gpu_traces(), cuda()) else { return };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|file| file.to_string_lossy().ends_with(".json.gz")).collect();
    assert!(!files.is_empty());
    for file in files {
        let (script, expected) = script(&file);
        let recording =
            run(&cuda, &["init", &format!("@{}", cuda.scratch.write("script", script).display())]);
        let sql = "select g.name, t.name, s.name, count(*), sum(s.dur) from slice s join track t on t.id = s.track_id
            join track g on g.id = t.parent_id where s.category = 'gpu' group by 1, 2, 3";
        let [rows] = queries(&recording.assert_no_faults().trace, [sql]);
        let totals = rows
            .iter()
            .map(|row| ([0, 1, 2].map(|at| row[at].clone()), [3, 4].map(|at| row[at].parse().unwrap())));
        assert_eq!(totals.collect::<Totals>(), expected, "{}", file.display());
        assert_eq!(recording.report()["lost_events"], 0);
    }
}
