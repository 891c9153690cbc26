//! Reports each combination of held locks and a wanted one, once.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::kernel::*;
use tracer_common::python::Peek;

use super::{Attempt, identity, is_owner};
use crate::budget::{self, Priority};
use crate::maps::{self, entry};
use crate::ring::{self, Delivery};
use crate::stack::{self, Buffer};
use crate::sys::{self, Step, User, mix};

/// A call site that brings more new combinations than this works on short-lived locks, and its
/// further ones are sampled.
const FREE_REPORTS: u64 = 256;

/// How often each combination, and each call site, has been reported. The tracer sets the size.
#[map]
static REPORTED: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);

/// `gil` is the GIL's address if the thread keeps it while it waits, or else zero.
#[inline(never)]
pub fn note(thread: &mut ThreadState, attempt: &Attempt, gil: u64) {
    // Any order between one of Python's locks and the GIL passes through a native lock, which says it all.
    let counts =
        |lock: &HeldLock| lock.address != 0 && (attempt.mode != mode::GIL || lock.mode != mode::PYTHON);
    if gil == 0 && !thread.held.locks.iter().any(counts) {
        return;
    }
    let Some(buffer) = stack::claim_for_probe() else { return };
    fill(&mut buffer.nesting, thread, attempt, gil);
    report(buffer, thread, attempt);
    stack::give_back(buffer);
}

#[inline(always)]
fn fill(nesting: &mut Nesting, thread: &mut ThreadState, attempt: &Attempt, gil: u64) {
    nesting.header = ring::header(kind::NESTING, thread, attempt.time);
    let is_gil = attempt.mode == mode::GIL;
    let serial = if is_gil { 0 } else { identity::serial(nesting.header.pid, attempt.address, attempt.time) };
    nesting.wanted = LockInstance { address: attempt.address, serial, mode: attempt.mode as u64 };
    nesting.held[MAX_HELD] = LockInstance { address: gil, serial: 0, mode: mode::GIL as u64 };
    sys::repeat(MAX_HELD as u32, &mut CheckHeld { nesting, held: &mut thread.held });
}

/// Copies the locks that the thread really holds, and frees the slots of the others.
struct CheckHeld<'a> {
    nesting: &'a mut Nesting,
    held: &'a mut HeldLocks,
}

impl Step for CheckHeld<'_> {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let index = sys::opaque(index as u64) as usize % MAX_HELD;
        let (lock, Header { pid, time, .. }) = (self.held.locks[index], self.nesting.header);
        let is_held = lock.address != 0
            && match lock.mode {
                mode::READ => true,
                mode::PYTHON => identity::state(pid, lock.address)
                    .is_some_and(|state| state.released_by_other < lock.since),
                _ => is_owner(self.held, lock.address, lock.mode),
            };
        let instance = &mut self.nesting.held[index];
        if is_held {
            let serial = identity::serial(pid, lock.address, time);
            *instance = LockInstance { address: lock.address, serial, mode: lock.mode as u64 };
        } else {
            *instance = LockInstance::default();
            self.held.locks[index].address = 0;
        }
        true
    }
}

#[inline(always)]
fn hash(lock: &LockInstance) -> u64 {
    mix(mix(mix(0, lock.address), lock.serial), lock.mode)
}

#[inline(always)]
fn report(buffer: &mut Buffer, thread: &mut ThreadState, attempt: &Attempt) {
    let nesting = &buffer.nesting;
    let pid = nesting.header.pid as u64;
    // A sum does not depend on which slots the locks are in.
    let held = nesting.held.iter().fold(0u64, |sum, lock| sum.wrapping_add(hash(lock)));
    let combination = mix(mix(mix(0, pid), held), hash(&nesting.wanted));
    if REPORTED.get_ptr(combination).is_some() {
        return;
    }
    let site = mix(mix(1, pid), User.u64(attempt.sp));
    let reports = entry(REPORTED.get_ptr_mut(site)).map_or(0, |reports| *reports);
    if reports >= FREE_REPORTS && !budget::notable_stack(&mut thread.budgets, attempt.time, Priority::Repeat)
    {
        return;
    }
    // The tracer names a Python lock from the frames that ask for it.
    let python_lock = if attempt.mode == mode::PYTHON { attempt.address } else { 0 };
    if stack::send_at_probe(buffer, thread, attempt.time, python_lock)
        && ring::send_bytes(bytemuck::bytes_of(&buffer.nesting), Delivery::Batched)
    {
        // If these fail, the combination is reported again.
        let _ = REPORTED.insert(combination, 1, 0);
        let _ = REPORTED.insert(site, reports + 1, 0);
    } else {
        maps::count_loss(Loss::Probe);
    }
}
