//! Python threads that spend their time queueing for the GIL.

use super::{Detector, Facts, major, waiting};
use crate::analysis::tally::{Amount, Blocker, GilUse, LockUse, Site, ThreadUse, sum};
use crate::analysis::{frames, words};
use crate::model::{Finding, FindingKind, Origin, WaitKind};

/// Higher than for other locks, since any two Python threads wait for each other a little.
const LEAST_PERCENT: u64 = 15;

pub struct GilContention;

impl Detector for GilContention {
    fn findings(&self, facts: &Facts) -> Vec<Finding> {
        let judge_one = |gil: &GilUse| {
            let lock =
                facts.tables.locks.iter().find(|lock| (lock.pid, lock.kind) == (gil.pid, WaitKind::Gil))?;
            judge(lock, gil, facts)
        };
        facts.tables.gils.iter().filter_map(judge_one).collect()
    }
}

fn judge(lock: &LockUse, gil: &GilUse, facts: &Facts) -> Option<Finding> {
    let working_ns = facts.working_time_if_contended(lock, LEAST_PERCENT)?;
    let holders = &lock.holders;
    let blamed_ns = sum(holders.iter().map(|site| site.ns));
    let convoy = convoy(gil, facts);

    let mut summary = format!(
        "{} {} for the GIL, {} of the working time",
        facts.subject(&Site::by_thread(&lock.waiters), "wait"),
        words::duration(lock.lost_ns()),
        words::percent(lock.lost_ns(), working_ns),
    );
    if let Some(site) = holders.first().filter(|site| site.frame.is_some()) {
        let how_often = if site.ns > blamed_ns / 2 { "mostly" } else { "most often" };
        summary += &format!(", {how_often} while {} holds it", site.describe());
    }
    if let Some((thread, slow)) = convoy {
        let (name, each) = (&thread.name, words::duration(slow.mean_ns()));
        summary += &format!("; in this convoy {name} pays {each} to get it back after a blocking call");
    }

    let waiters = major(&lock.waiters).map(|site| {
        let rest = format!("{} for the GIL here{}", words::duration(site.ns), shares(site, facts));
        waiting(facts.at(site, "wait", &rest), WaitKind::Gil, Some(&lock.name), holders)
    });
    let holding = major(holders).map(|site| {
        let share = words::percent(site.ns, blamed_ns);
        facts.at(site, "hold", &format!("it here for {share} of the waiting{}", shares(site, facts)))
    });
    Some(Finding {
        kind: FindingKind::GilContention,
        summary: facts.summary(lock.pid, &summary),
        advice: advice(holders.first(), gil, convoy.is_some(), facts),
        threads: waiters.chain(holding).collect(),
        lost_ns: Some(lock.lost_ns()),
    })
}

/// A thread's use of the GIL over the whole recording, where the site has only one.
fn shares(site: &Site, facts: &Facts) -> String {
    let Some(thread) = facts.tables.thread(site.thread()).filter(|_| site.threads.len() == 1) else {
        return String::new();
    };
    let of_span = |ns| words::percent(ns, thread.span_ns());
    format!(
        " (overall it holds {} and waits {})",
        of_span(thread.gil_held_ns),
        of_span(thread.waited(WaitKind::Gil).ns)
    )
}

/// A thread that needs the GIL only for moments, yet waits out a switch interval for each of them.
fn convoy<'a>(gil: &GilUse, facts: &'a Facts) -> Option<(&'a ThreadUse, Amount)> {
    let most_held_ns = facts.tables.threads_of(gil.pid).iter().map(|thread| thread.gil_held_ns).max()?;
    let slow =
        gil.slow_waits.iter().filter_map(|(thread, slow)| Some((facts.tables.thread(*thread)?, *slow)));
    slow.filter(|(thread, slow)| slow.count >= 10 && slow.ns > thread.active_ns() / 2)
        .filter(|(thread, _)| thread.gil_held_ns < most_held_ns / 10)
        .max_by_key(|(_, slow)| slow.ns)
}

fn advice(holder: Option<&Site>, gil: &GilUse, is_convoy: bool, facts: &Facts) -> String {
    let Some((site, stack)) = holder.and_then(|site| Some((site, site.stack?))) else {
        return "only one thread runs Python at a time: move CPU-bound work to other processes.".to_owned();
    };
    let place = site.describe();
    let blocks = gil.blocks.iter().filter(|block| matches!(block.blocker, Blocker::Wait(_)));
    if sum(blocks
        .filter(|block| block.site.frame == site.frame)
        .flat_map(|block| &block.victims)
        .map(|v| v.ns))
        > site.ns / 2
    {
        return format!("{place} blocks with the GIL held: release the GIL around that call.");
    }
    let innermost =
        facts.catalog.frames(stack).find(|frame| frames::interest(frame) > frames::Interest::Noise);
    match innermost {
        Some(frame) if frame.origin == Origin::Native => format!(
            "{} is native code that keeps the GIL: release it around the work (Py_BEGIN_ALLOW_THREADS, \
             py::gil_scoped_release), or make the call in another process.",
            frames::describe(frame)
        ),
        _ if is_convoy => format!(
            "move {place} to another process, or into native code that releases the GIL. A lower \
             sys.setswitchinterval shortens each wait at some cost to the busy thread."
        ),
        _ => format!(
            "only one thread runs Python at a time: move {place} to a process pool or into native code that \
             releases the GIL, or use a free-threaded Python."
        ),
    }
}
