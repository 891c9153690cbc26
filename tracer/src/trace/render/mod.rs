//! Draws events as Perfetto packets. Nothing is held back, so a trace that is cut lacks only its end.

mod canvas;
mod findings;
mod gpu;
mod labels;
mod overview;
mod row;
mod samples;
mod tasks;
mod waits;

use rustc_hash::FxHashMap;

use self::canvas::Canvas;
use self::overview::Overview;
use crate::model::{Catalog, Event, MAX_MACHINE, Pid};

pub struct Renderer {
    overview: Overview,
    machines: FxHashMap<u32, Machine>,
}

impl Default for Renderer {
    fn default() -> Self {
        Self { overview: Overview::new(Canvas::new(MAX_MACHINE + 2, 0)), machines: FxHashMap::default() }
    }
}

impl Renderer {
    /// Appends the packets for `event` to `packets`.
    pub fn render(&mut self, event: &Event, catalog: &Catalog, packets: &mut Vec<u8>) {
        if let Some(pid) = process_of(event) {
            let machine = self.machine(pid);
            machine.render(event, catalog);
            return machine.canvas.drain_into(packets);
        }
        if let Event::Diagnosis(diagnosis) = event {
            for finding in &diagnosis.findings {
                let span = self.overview.finding(finding, diagnosis.time);
                if let Some(first) = finding.threads.first() {
                    let machine = self.machine(first.thread.pid);
                    machine.finding(finding, span, catalog);
                    machine.canvas.drain_into(packets);
                }
            }
        }
        self.overview.render(event);
        self.overview.canvas.drain_into(packets);
    }

    fn machine(&mut self, pid: Pid) -> &mut Machine {
        let number = pid.machine();
        self.machines.entry(number).or_insert_with(|| {
            let mut canvas = Canvas::new(number + 1, number);
            if let Some((time, snapshot)) = self.overview.clock_snapshot().filter(|_| number != 0) {
                canvas.packet(time, snapshot);
            }
            Machine { canvas, ..Machine::default() }
        })
    }
}

/// The process among whose rows an event is drawn.
fn process_of(event: &Event) -> Option<Pid> {
    Some(match event {
        Event::Lock(_, lock) => lock.pid,
        Event::Process(process) => process.pid,
        Event::Thread(thread) => thread.id.pid,
        Event::ThreadExit { thread, .. } | Event::State { thread, .. } => thread.pid,
        Event::Wait(wait) => wait.thread.pid,
        Event::ShortWaits(waits) => waits.thread.pid,
        Event::Sample(sample) => sample.thread.pid,
        Event::GilHold(hold) => hold.thread.pid,
        Event::Call(call) => call.thread.pid,
        Event::Gpu(work) => work.pid,
        Event::Operator(operator) => operator.place.pid(),
        _ => return None,
    })
}

/// The rows of one machine's processes. Perfetto keeps pids, tracks and interned strings apart by machine.
#[derive(Default)]
struct Machine {
    canvas: Canvas,
    labels: labels::Labels,
    tasks: tasks::Tasks,
    lock_rows: waits::LockRows,
    gpu_rows: gpu::GpuRows,
    launches: gpu::Launches,
    samples: samples::Samples,
}

impl Machine {
    fn render(&mut self, event: &Event, catalog: &Catalog) {
        let canvas = &mut self.canvas;
        match event {
            Event::Lock(id, _) => self.labels.forget_lock(*id),
            Event::Process(process) => self.tasks.name_process(process, canvas),
            Event::Thread(thread) => {
                self.labels.forget_thread(thread.id);
                self.tasks.name_thread(thread, canvas);
            }
            Event::ThreadExit { time, thread } => self.tasks.exit(*thread, *time, canvas),
            Event::State { time, thread, state, .. } => self.tasks.set_state(*thread, *state, *time, canvas),
            Event::Wait(wait) => self.wait(wait, catalog),
            Event::ShortWaits(waits) => self.short_waits(waits, catalog),
            Event::Sample(sample) => self.samples.sample(sample, canvas, catalog),
            Event::GilHold(hold) => self.gil_hold(hold, catalog),
            Event::Call(call) => self.call(call, catalog),
            Event::Gpu(work) => self.gpu_work(work),
            Event::Operator(operator) => self.operator(operator),
            _ => {}
        }
    }
}
