//! The stream of events, in which each frame, stack and lock is defined once before it is used.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::*;

/// Past this many, waits name no lock, so that a job that makes locks without end cannot exhaust memory.
const MAX_LOCKS: u32 = 200_000;

#[derive(Default)]
pub struct Output {
    pub catalog: Catalog,
    pub events: Vec<Event>,
    frames: FxHashMap<Frame, FrameId>,
    stacks: FxHashMap<Stack, StackId>,
    locks: FxHashMap<Pid, FxHashMap<(Address, WaitKind), LockId>>,
    lock_count: u32,
    notices: FxHashSet<String>,
}

impl Output {
    pub fn emit(&mut self, event: Event) {
        self.catalog.learn(&event);
        self.events.push(event);
    }

    /// Emits a notice, unless another process has had the same.
    pub fn notice(&mut self, notice: Notice) {
        if self.notices.insert(notice.text.clone()) {
            self.emit(Event::Notice(notice));
        }
    }

    /// Makes sure that a thread is defined, when nothing else is known about it.
    pub fn announce(&mut self, id: ThreadId, time: Timestamp) {
        if self.catalog.thread(id).is_none() {
            let name = self.catalog.process(id.pid).map(|process| process.name.clone()).unwrap_or_default();
            self.emit(Event::Thread(Thread { time, id, name }));
        }
    }

    fn frame(&mut self, frame: Frame) -> FrameId {
        if let Some(id) = self.frames.get(&frame) {
            return *id;
        }
        let id = FrameId(self.frames.len() as u32);
        self.frames.insert(frame.clone(), id);
        self.emit(Event::Frame(id, frame));
        id
    }

    pub fn stack(&mut self, frames: Vec<Frame>, cut: bool) -> StackId {
        let stack = Stack { frames: frames.into_iter().map(|frame| self.frame(frame)).collect(), cut };
        if let Some(id) = self.stacks.get(&stack) {
            return *id;
        }
        let id = StackId(self.stacks.len() as u32);
        self.stacks.insert(stack.clone(), id);
        self.emit(Event::Stack(id, stack));
        id
    }

    pub fn lock(&mut self, lock: Lock) -> Option<LockId> {
        let id = match self.locks.entry(lock.pid).or_default().entry((lock.address, lock.kind)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(_) if self.lock_count >= MAX_LOCKS => return None,
            Entry::Vacant(new) => {
                self.lock_count += 1;
                *new.insert(LockId(self.lock_count - 1))
            }
        };
        // A Python lock goes by a different variable in each place that uses it. The first name stays.
        if self.catalog.lock(id).is_none_or(|known| known.name.is_none() && lock.name.is_some()) {
            self.emit(Event::Lock(id, lock));
        }
        Some(id)
    }

    /// After an exec, or when the pid is used again, the same addresses are other locks.
    pub fn forget_locks(&mut self, pid: Pid) {
        self.locks.remove(&pid);
    }
}
