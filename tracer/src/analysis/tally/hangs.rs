//! The deadlocks and stalls that were diagnosed while recording.

use std::collections::BTreeSet;

use crate::model::{Diagnosis, Event, Finding, FindingKind, ThreadId, Verdict};

/// A deadlock is for ever, so each one counts. A stall may clear, so only an input's last diagnosis does.
#[derive(Default)]
pub struct Hangs {
    deadlocks: Vec<Finding>,
    settled: Diagnosis,
    latest: Diagnosis,
}

impl Hangs {
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Diagnosis(diagnosis) => {
                let (deadlocks, findings): (Vec<_>, _) = diagnosis
                    .findings
                    .iter()
                    .cloned()
                    .partition(|finding| finding.kind == FindingKind::Deadlock);
                deadlocks.into_iter().for_each(|deadlock| self.add_deadlock(deadlock));
                self.latest = Diagnosis { findings, ..*diagnosis };
            }
            Event::Start(_) | Event::End { .. } => self.settle(),
            _ => {}
        }
    }

    /// A later account of the same deadlock replaces the earlier: more threads may have piled up behind it.
    fn add_deadlock(&mut self, deadlock: Finding) {
        let threads = |finding: &Finding| -> BTreeSet<ThreadId> {
            finding.threads.iter().map(|participant| participant.thread).collect()
        };
        let new = threads(&deadlock);
        let is_same = |old: BTreeSet<ThreadId>| old.is_subset(&new) || new.is_subset(&old);
        match self.deadlocks.iter_mut().find(|old| is_same(threads(old))) {
            Some(old) if threads(old).len() > new.len() => {}
            Some(old) => *old = deadlock,
            None => self.deadlocks.push(deadlock),
        }
    }

    fn settle(&mut self) {
        let mut latest = std::mem::take(&mut self.latest);
        self.settled.time = self.settled.time.max(latest.time);
        self.settled.verdict = self.settled.verdict.max(latest.verdict);
        self.settled.findings.append(&mut latest.findings);
    }

    pub fn finish(mut self) -> Diagnosis {
        self.settle();
        if !self.deadlocks.is_empty() {
            self.settled.verdict = Verdict::Deadlock;
        }
        self.settled.findings.splice(..0, self.deadlocks);
        self.settled
    }
}
