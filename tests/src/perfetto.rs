//! SQL on a trace, answered by Perfetto's own trace processor through `tests/tools/tp-query`.

use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use crate::{Process, repository};

/// One row for each sign that the processor found the trace damaged or empty.
const FAULTS: &str = include_str!("../tools/faults.sql");

/// A row that separates the results of several queries.
const DIVIDER: &str = "-- end of result --";

/// The rows of a query, each cell as text. NULL is `[NULL]`; tab, newline and backslash are escaped.
#[track_caller]
pub fn query(trace: impl AsRef<Path>, sql: &str) -> Vec<Vec<String>> {
    let [rows] = queries(trace, [sql]);
    rows
}

/// Like [`query`] for several at once. Loading the processor takes a second, and this loads it once.
#[track_caller]
pub fn queries<const N: usize>(trace: impl AsRef<Path>, sql: [&str; N]) -> [Vec<Vec<String>>; N] {
    let mut command = Command::new(repository("tests/tools/tp-query"));
    command.arg(trace.as_ref());
    for statement in sql {
        command.arg(statement).arg(format!("select '{DIVIDER}'"));
    }
    let finished = Process::run(&mut command);
    assert!(finished.status == 0, "{sql:?} failed: {}", finished.stderr);
    let mut lines = finished.stdout.lines();
    let cells = |line: &str| line.split('\t').map(str::to_owned).collect();
    sql.map(|_| lines.by_ref().take_while(|line| *line != DIVIDER).map(cells).collect())
}

/// The single cell of a query's result.
#[track_caller]
pub fn query_value<T: FromStr>(trace: impl AsRef<Path>, sql: &str) -> T {
    let rows = query(trace, sql);
    if let [row] = &rows[..]
        && let [cell] = &row[..]
        && let Ok(value) = cell.parse()
    {
        return value;
    }
    panic!("expected one {} from `{sql}`, got {rows:?}", std::any::type_name::<T>());
}

/// Fails when the processor reports an error or lost data, or finds no slice. Some kinds of damage raise no
/// statistic, so assert counts and durations too.
#[track_caller]
pub fn assert_no_faults(trace: impl AsRef<Path>) {
    let faults = query(trace, FAULTS).concat();
    assert!(faults.is_empty(), "Perfetto reports: {}", faults.join(", "));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scratch;

    #[test]
    fn results_of_several_queries_stay_apart() {
        let scratch = Scratch::new();
        let sql = ["select 1, null union all select 2, 'b'", "select 1 where 0", FAULTS];
        let [rows, nothing, faults] = queries(scratch.write("empty", ""), sql);
        assert_eq!(rows, [["1", "[NULL]"], ["2", "b"]]);
        assert!(nothing.is_empty());
        assert_eq!(faults, [["no slices"]]);
    }
}
