//! The search index, against a plain scan of the same text.

use tidecode_core::session::{Content, Event, MessageId, Prompt, PromptOptions, SessionId};
use tidecode_store::journal::RowAppend;
use tidecode_store::search::{Search, index};
use tidecode_sys::Generate;

use super::{Process, Start, rows, seed};

const PIECES: [&str; 20] =
    ["ab", "AB", "c", "Tide", "water", "é", "É", "ü", "Ж", "ж", "潮", "汐", "表", "42", "_", "-", "%", "\"", "*", "😀"];

impl Process {
    fn search(&mut self, text: &str, limit: usize) -> Vec<SessionId> {
        let mut queued = self.database.with(|it| index::queued(it, None, u64::MAX)).unwrap();
        while !queued.is_empty() {
            let (entries, taken) = self.database.with(|it| index::read_batch(it, &queued)).unwrap();
            self.write(|it, _| index::write_batch(it, &entries));
            queued.drain(..taken);
        }
        let mut search = Search::new(None, text, limit);
        let mut found = Vec::new();
        while !search.is_done() {
            found.extend(self.database.with(|it| search.next_page(it)).unwrap().into_iter().map(|hit| hit.session.id));
        }
        found
    }
}

fn words(random: &mut fastrand::Rng, count: usize, pieces_max: usize) -> String {
    let mut text = String::new();
    for _ in 0..count {
        for _ in 0..random.usize(1..=pieces_max) {
            text.push_str(random.choice(PIECES).unwrap());
        }
        text.push(random.choice([' ', ' ', '\n', '\0']).unwrap());
    }
    text
}

pub fn the_index_finds_what_a_scan_finds(start: Start) {
    let mut process = start();
    let mut random = fastrand::Rng::with_seed(seed());
    // More than a page of candidates. The latest is last.
    let mut sessions: Vec<_> = (0..150).map(|time| (process.create("/a", "", time), String::new())).collect();
    let mut hits = 0;
    for time in 1_000..1_300 {
        let (mut state, mut said) = sessions.remove(random.usize(..sessions.len()));
        if random.u8(..30) == 0 {
            process.delete(state.id());
            continue;
        }
        // Now and then more than one stored part.
        let count = if random.u8(..40) == 0 { 5_000 } else { 10 };
        let text = words(&mut random, count, 4);
        said += &text.to_lowercase();
        let prompt =
            Box::new(Prompt::new(MessageId::generate(), vec![Content::Text { text }], PromptOptions::default()));
        let claim = process.take(&state).unwrap();
        let rows = rows(&mut state, time, [Event::PromptQueued { prompt, process: String::new(), resumable: false }]);
        process.append(&[RowAppend {
            claim,
            rows,
            summary: Some(Box::new(state.summary.clone())),
            drained: Vec::new(),
        }]);
        sessions.push((state, said));
        if time % 2 == 0 {
            continue;
        }

        let count = random.usize(..3);
        let query = words(&mut random, count, 3);
        let limit = random.choice([1, 5, 1_000]).unwrap();
        let wanted = query.to_lowercase();
        let holds = |said: &str| wanted.split([' ', '\n', '\0']).all(|word| said.contains(word));
        let latest = sessions.iter().rev().filter(|(_, said)| holds(said)).take(limit);
        let expected: Vec<_> = latest.map(|(state, _)| state.id().clone()).collect();
        assert_eq!(process.search(&query, limit), expected, "{query:?}");
        hits += usize::from(!expected.is_empty());
    }
    assert!(hits > 50, "only {hits} searches found anything");
}
