//! Places slices so that Perfetto pairs each begin with its own end.
//!
//! Perfetto sorts a track's begins and ends by time, keeps the file's order among equal times, and
//! lets an end close the latest begin. Slices that cross would silently swap their ends. So a row of
//! the timeline is several tracks with one name, its lanes, which Perfetto shows as one.

use super::canvas::{Canvas, Span, Track, clip};
use crate::model::Timestamp;
use crate::trace::proto::TrackDescriptor;

/// The lanes that are remembered. When none of them has room, a new one replaces one.
const MAX_LANES: usize = 32;

/// The slices that a lane remembers one by one.
const MAX_SPANS: usize = 256;

/// Which slices may share a lane although they overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nesting {
    None,
    /// One that lies around earlier ones, as a call that is reported when it ends.
    InnerFirst,
}

pub struct Row {
    descriptor: TrackDescriptor,
    nesting: Nesting,
    lanes: Vec<Lane>,
    replaced: usize,
}

impl Row {
    /// A row that appears with its first slice.
    pub fn new(parent: Track, name: &str, nesting: Nesting) -> Self {
        let descriptor = TrackDescriptor {
            name: Some(clip(name).to_owned()),
            parent_uuid: Some(parent.0),
            ..Default::default()
        };
        Self { descriptor, nesting, lanes: Vec::new(), replaced: 0 }
    }

    /// Sets its place in a [`Canvas::group`].
    pub fn ranked(mut self, rank: u32) -> Self {
        self.descriptor.sibling_order_rank = Some(rank.try_into().unwrap_or(i32::MAX));
        self
    }

    /// Uses a track that is declared already as the first lane.
    pub fn starting_with(mut self, track: Track) -> Self {
        self.lanes.push(Lane { track, spans: Vec::new() });
        self
    }

    /// The track on which to draw `span` next.
    pub fn place(&mut self, span: Span, canvas: &mut Canvas) -> Track {
        for lane in &mut self.lanes {
            if lane.take(span, self.nesting) {
                return lane.track;
            }
        }
        let track = canvas.new_track();
        canvas.describe(span.start, track, self.descriptor.clone());
        let lane = Lane { track, spans: vec![span] };
        if self.lanes.len() < MAX_LANES {
            self.lanes.push(lane);
        } else {
            self.lanes[1 + self.replaced % (MAX_LANES - 1)] = lane;
            self.replaced += 1;
        }
        track
    }

    pub fn place_instant(&mut self, time: Timestamp, canvas: &mut Canvas) -> Track {
        match self.lanes.first() {
            // An instant has no end to swap.
            Some(lane) => lane.track,
            None => self.place(Span::new(time, time), canvas),
        }
    }
}

struct Lane {
    track: Track,
    /// What the outermost slices cover, in order.
    spans: Vec<Span>,
}

impl Lane {
    fn take(&mut self, span: Span, nesting: Nesting) -> bool {
        let follows = self.spans.last().is_none_or(|last| last.end <= span.start);
        match nesting {
            Nesting::None if follows => self.spans.clear(),
            Nesting::None => return false,
            Nesting::InnerFirst if follows => self.forget_oldest(),
            Nesting::InnerFirst => {
                let before = self.spans.partition_point(|earlier| earlier.end <= span.start);
                let inside = &self.spans[before..];
                // At an equal start, the inner begin would be taken for the outer one.
                if inside[0].start <= span.start || inside[inside.len() - 1].end > span.end {
                    return false;
                }
                self.spans.truncate(before);
            }
        }
        self.spans.push(span);
        true
    }

    /// Joins the older half of a full list into one span.
    fn forget_oldest(&mut self) {
        if self.spans.len() >= MAX_SPANS {
            self.spans[MAX_SPANS / 2].start = self.spans[0].start;
            self.spans.drain(..MAX_SPANS / 2);
        }
    }
}
