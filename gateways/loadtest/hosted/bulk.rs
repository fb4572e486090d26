//! Making a session large, by real turns on the bulk model.

use std::ops::Range;

use anyhow::Result;
use serde_json::json;

use super::host::HostedServer;
use super::prose;
use super::user::TestUser;
use crate::model::{Reply, Request};
use crate::workload::progress_bar;

/// With line numbers, a read of such a file comes just under the limit of a tool's output.
const FILE_BYTES: usize = 46_000;
/// Each file is read from this many different lines, so that results differ and none can be stored as another's copy.
const OFFSETS: usize = 20;
const READS_PER_TURN: usize = 22;
const DELTA_BYTES: usize = 1000;
const MEGABYTE: usize = 1_000_000;

/// What most of a session's bytes are.
#[derive(Clone, Copy)]
pub enum Filling {
    /// Results of `read`.
    Results,
    /// Prompts and replies.
    Talk,
}

/// Files near the read limit, in a user's directory.
#[derive(Clone, Copy)]
pub struct BulkFiles(usize);

impl BulkFiles {
    pub fn write(user: &TestUser, count: usize) -> Result<Self> {
        for number in 0..count {
            std::fs::write(user.directory.join(format!("file-{number}.txt")), prose::text(number, FILE_BYTES))?;
        }
        Ok(Self(count))
    }

    /// One reply that makes the reads with these numbers.
    pub fn reads(self, numbers: Range<usize>) -> Reply {
        let read = |number: usize| {
            let path = format!("file-{}.txt", number % self.0);
            Reply::call("read", json!({ "file_path": path, "offset": 1 + number / self.0 % OFFSETS }))
        };
        numbers.map(read).fold(Reply::empty(), Reply::then)
    }
}

/// Answers requests for a summary, and counts tokens as a provider would, so that requests stay within the context.
/// It parses no request.
pub fn compacting(mut script: impl FnMut(&Request) -> Reply) -> impl FnMut(&Request) -> Reply {
    move |request| {
        let offers_tools = memchr::memmem::find(&request.body, br#""tools":"#).is_some();
        let reply = if offers_tools { script(request) } else { Reply::text("Files were read, and much was said.") };
        reply.usage(request.body.len() as u64 / 4, 100)
    }
}

/// Adds a turn for each megabyte.
pub async fn grow(
    host: &HostedServer,
    user: &TestUser,
    session: &str,
    filling: Filling,
    megabytes: usize,
) -> Result<()> {
    let bar = progress_bar("growing a session")?;
    bar.set_length(megabytes as u64);
    match filling {
        Filling::Results => {
            let files = BulkFiles::write(user, (megabytes * READS_PER_TURN).div_ceil(OFFSETS))?;
            for turn in bar.wrap_iter(0..megabytes) {
                let mut reads = Some(files.reads(turn * READS_PER_TURN..(turn + 1) * READS_PER_TURN));
                host.bulk_model.set_script(compacting(move |request| match reads.take() {
                    Some(reads) => reads,
                    None if request.body.len() < MEGABYTE => Reply::error(400, "the reads gave too little"),
                    None => Reply::text("Done."),
                }));
                user.turn(session, "Read some files.").await?;
            }
        }
        Filling::Talk => {
            for turn in bar.wrap_iter(0..megabytes) {
                let text = prose::text(2 * turn, MEGABYTE / 2);
                let reply = Reply::deltas(text.as_bytes().chunks(DELTA_BYTES).map(String::from_utf8_lossy));
                host.bulk_model.set_script(compacting(move |_| reply.clone()));
                user.turn(session, &prose::text(2 * turn + 1, MEGABYTE / 2)).await?;
            }
        }
    }
    bar.finish_and_clear();
    Ok(())
}
