//! Prints repeated measurements.

use std::time::Instant;

/// Prints the median of `values`, and their range.
pub fn show(what: &str, values: impl IntoIterator<Item = f64>, unit: &str) {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let (Some(least), Some(most)) = (values.first(), values.last()) else {
        return println!("{what:<58} not measured");
    };
    let median = (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0;
    println!("{what:<58} {median:>9.2} {unit:<10} ({least:.2} to {most:.2})");
}

/// The same for several figures that each round gives together. `rows` has their names and units.
pub fn show_rounds<const N: usize>(rows: [(&str, &str); N], rounds: impl Iterator<Item = [f64; N]>) {
    let rounds: Vec<_> = rounds.collect();
    for (index, (what, unit)) in rows.into_iter().enumerate() {
        show(what, rounds.iter().map(|round| round[index]), unit);
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
