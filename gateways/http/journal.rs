//! The journal's stream: each record as it is stored, under Tidebreak's frame names.

use serde::Serialize;
use tidecode_core::session::{Event, Frame, Millis, Projection, Seq};

use crate::stream::{Messages, SseEncoder};
use crate::tidebreak::Extra;

#[derive(Default)]
pub struct JournalProjection(SseEncoder);

/// Parses back into a `Record`.
#[derive(Serialize)]
struct WireRecord<'a> {
    seq: Seq,
    time: Millis,
    event: Extended<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    replayed: bool,
}

#[derive(Serialize)]
struct Extended<'a> {
    #[serde(flatten)]
    event: &'a Event,
    #[serde(flatten)]
    extra: Option<Extra<'a>>,
}

impl Projection for JournalProjection {
    type Output = Messages;

    fn push(&mut self, Frame { record, state, replayed }: Frame<'_>) {
        let event = Extended { event: &record.event, extra: Extra::of(&record.event, state) };
        let frame = WireRecord { seq: record.seq, time: record.time, event, replayed };
        self.0.push(Some(&record.seq.to_string()), &frame);
    }

    fn take(&mut self) -> Option<(Messages, usize)> {
        let bytes = self.0.bytes();
        (bytes > 0).then(|| (self.0.take(), bytes))
    }
}
