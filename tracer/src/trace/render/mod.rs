//! Draws events as Perfetto packets. Nothing is held back, so a trace that is cut lacks only its end.

mod canvas;
mod findings;
mod gpu;
mod labels;
mod row;
mod samples;
mod tasks;
mod waits;

use rustc_hash::FxHashMap;

use self::canvas::{Canvas, Span, Track};
use self::row::{Nesting, Row};
use super::proto::{self, Data};
use crate::model::{Catalog, Event, FindingKind, Recording, Source, ThreadId, Timestamp};

/// The rows of the group at the top of the timeline, and their places in it.
const OVERVIEW: [&str; 2] = ["Findings", "Notices"];
const FINDINGS: usize = 0;
const NOTICES: usize = 1;

#[derive(Default)]
pub struct Renderer {
    canvas: Canvas,
    labels: labels::Labels,
    tasks: tasks::Tasks,
    lock_rows: waits::LockRows,
    gpu_rows: gpu::GpuRows,
    launches: gpu::Launches,
    samples: samples::Samples,
    overview: Option<[Row; 2]>,
    /// When recording began.
    start: Timestamp,
    /// Up to when each finding, known by its first thread, has been drawn.
    findings_drawn: FxHashMap<(FindingKind, Option<ThreadId>), Timestamp>,
}

impl Renderer {
    pub fn new() -> Self {
        Self::default()
    }

    /// The encoded packets so far, for the caller to write and clear.
    pub fn packets(&mut self) -> &mut Vec<u8> {
        &mut self.canvas.packets
    }

    pub fn render(&mut self, event: &Event, catalog: &Catalog) {
        match event {
            Event::Start(recording) => self.start(recording),
            Event::Frame(..) | Event::Stack(..) | Event::Snapshot(_) | Event::ThreadStart { .. } => {}
            Event::Hooks(_) => {}
            Event::Lock(id, _) => self.labels.forget_lock(*id),
            Event::Process(process) => self.tasks.name_process(process, &mut self.canvas),
            Event::Thread(thread) => {
                self.labels.forget_thread(thread.id);
                self.tasks.name_thread(thread, &mut self.canvas);
            }
            Event::ThreadExit { time, thread } => self.tasks.exit(*thread, *time, &mut self.canvas),
            Event::State { time, thread, state, .. } => {
                self.tasks.set_state(*thread, *state, *time, &mut self.canvas);
            }
            Event::Wait(wait) => self.wait(wait, catalog),
            Event::ShortWaits(waits) => self.short_waits(waits, catalog),
            Event::Sample(sample) => self.samples.sample(sample, &mut self.canvas, catalog),
            Event::GilHold(hold) => self.gil_hold(hold, catalog),
            Event::Call(call) => self.call(call, catalog),
            Event::Gpu(work) => self.gpu_work(work),
            Event::Diagnosis(diagnosis) => self.diagnosis(diagnosis, catalog),
            Event::Notice(notice) => {
                self.canvas.annotate_text("source", source_name(notice.source));
                self.notice(notice.time, &notice.text);
            }
            Event::Lost { time, source, count } => {
                self.canvas.annotate("count", *count);
                self.notice(*time, &format!("Lost {} records", source_name(*source)));
            }
            Event::End { time } => self.notice(*time, "Recording ended"),
        }
    }

    fn start(&mut self, recording: &Recording) {
        self.start = recording.time;
        let clocks = [(proto::CLOCK_BOOTTIME, recording.time.0), (proto::CLOCK_REALTIME, recording.unix_ns)];
        let clocks = clocks.map(|(clock_id, timestamp)| proto::Clock { clock_id, timestamp }).into();
        self.canvas.packet(recording.time, Data::ClockSnapshot(proto::ClockSnapshot { clocks }));
        self.canvas.annotate_text("host", &recording.host);
        self.canvas.annotate_text("tracer_version", &recording.tracer_version);
        self.canvas.annotate("sample_period_ns", recording.sample_period_ns);
        self.notice(recording.time, "Recording started");
    }

    fn notice(&mut self, time: Timestamp, text: &str) {
        let track = self.overview(NOTICES, Span::new(time, time));
        let (category, name) = (self.canvas.category("notice"), self.canvas.name(text));
        self.canvas.instant(track, time, category, name);
    }

    fn overview(&mut self, row: usize, span: Span) -> Track {
        let rows = self.overview.get_or_insert_with(|| {
            let group = self.canvas.group(span.start, None, "tracer");
            std::array::from_fn(|rank| Row::new(group, OVERVIEW[rank], Nesting::None).ranked(rank as u32))
        });
        rows[row].place(span, &mut self.canvas)
    }
}

fn source_name(source: Source) -> &'static str {
    match source {
        Source::Scheduler => "scheduler",
        Source::Samples => "sample",
        Source::Probes => "probe",
        Source::Python => "Python",
        Source::Gpu => "GPU",
    }
}
