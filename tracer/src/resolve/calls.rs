//! Pairs the entries and exits of probed functions.

use std::sync::Arc;

use tracer_common::kernel::ProbeHit;

use super::{Resolver, Shared, thread_id};
use crate::capture::RawStack;
use crate::model::{Call, CallSource, Event, StackId, ThreadId, Tid, Timestamp};

/// Deeper recursion through probed functions is not timed.
const MAX_DEPTH: usize = 256;

pub struct Probe {
    name: Arc<str>,
    source: CallSource,
}

struct OpenCall {
    cookie: u64,
    start: Timestamp,
    holds_gil: Option<bool>,
    stack: Option<StackId>,
}

/// The probed calls that one thread is in, outermost first.
#[derive(Default)]
pub struct OpenCalls {
    calls: Vec<OpenCall>,
    /// Where each one's return address is, and what it was before a return probe replaced it.
    returns: Vec<(u64, u64)>,
    next_stack: Option<(Timestamp, StackId)>,
}

impl OpenCalls {
    pub fn hijacked(&self) -> &[(u64, u64)] {
        &self.returns
    }

    /// Ends the innermost call. Returns its probe.
    fn pop(
        &mut self,
        shared: &mut Shared,
        thread: ThreadId,
        end: Timestamp,
        unfinished: bool,
    ) -> Option<u64> {
        self.returns.pop();
        let OpenCall { cookie, start, holds_gil, stack } = self.calls.pop()?;
        let Probe { name, source } = shared.probes.get(cookie as usize)?;
        let (name, source) = (name.clone(), *source);
        let call = Call { thread, start, end, name, source, correlation: None, holds_gil, stack, unfinished };
        shared.output.emit(Event::Call(call));
        Some(cookie)
    }

    /// Drops the calls whose frames lay below `sp`. An exception or a `longjmp` ended them at an unknown time.
    fn drop_below(&mut self, sp: u64) {
        let alive = self.returns.iter().take_while(|(slot, _)| *slot >= sp).count();
        self.returns.truncate(alive);
        self.calls.truncate(alive);
    }

    pub fn abandon(&mut self, shared: &mut Shared, thread: ThreadId, time: Timestamp) {
        while self.pop(shared, thread, time, true).is_some() {}
    }
}

impl Resolver {
    /// Returns the cookie that the probe's records must carry.
    pub fn add_probe(&mut self, name: &str, source: CallSource) -> u64 {
        let probes = &mut self.shared.probes;
        let known = probes.iter().position(|probe| &*probe.name == name && probe.source == source);
        known.unwrap_or_else(|| {
            probes.push(Probe { name: name.into(), source });
            probes.len() - 1
        }) as u64
    }

    pub(super) fn probe_stack(&mut self, raw: RawStack) {
        let header = &raw.head.header;
        let (process, shared) = self.process_of(header);
        // A stale entry at this depth would put the wrong caller on the stack.
        process.thread(Tid(header.tid)).calls.drop_below(raw.head.registers.sp);
        let stack = process.stack(shared, raw).id;
        process.thread(Tid(header.tid)).calls.next_stack = Some((Timestamp(header.time), stack));
    }

    pub(super) fn call_enter(&mut self, hit: &ProbeHit) {
        let (process, _) = self.process_of(&hit.header);
        let start = Timestamp(hit.header.time);
        let holds_gil = process.image.interpreter().map(|_| hit.holds_gil != 0);
        let open = &mut process.thread(Tid(hit.header.tid)).calls;
        // An open call at the same depth has jumped here, unless it is this very function.
        let repeats = open.calls.last().is_some_and(|call| call.cookie == hit.cookie);
        open.drop_below(hit.sp + u64::from(repeats));
        let stack = open.next_stack.take().filter(|(time, _)| *time == start).map(|(_, stack)| stack);
        if open.calls.len() < MAX_DEPTH {
            open.calls.push(OpenCall { cookie: hit.cookie, start, holds_gil, stack });
            open.returns.push((hit.sp, hit.top_of_stack));
        }
    }

    pub(super) fn call_exit(&mut self, hit: &ProbeHit) {
        let (process, shared) = self.process_of(&hit.header);
        let open = &mut process.thread(Tid(hit.header.tid)).calls;
        open.drop_below(hit.sp);
        // One return ends a function and all that jumped to it.
        while open.returns.last().is_some_and(|(slot, _)| *slot == hit.sp) {
            open.pop(shared, thread_id(&hit.header), Timestamp(hit.header.time), false);
        }
    }
}
