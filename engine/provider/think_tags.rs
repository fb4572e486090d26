//! Takes reasoning out of a reply's text, where a server has left it there between tags.

use serde_json::json;
use tidecode_core::model::StreamEvent;

use crate::entry::Block;

type Tags = (&'static str, &'static str);

const THINK: Tags = ("<think>", "</think>");
const TAGS: [Tags; 4] =
    [THINK, ("<thinking>", "</thinking>"), ("<seed:think>", "</seed:think>"), ("[THINK]", "[/THINK]")];
/// How much white space is held back to see whether a tag follows.
const LEAD_BYTES_MAX: usize = 1 << 10;
/// How far into a reply a closing tag is looked for, when none has opened.
const UNOPENED_BYTES_MAX: usize = 256 << 10;
/// The field of a thought signature that holds the tags.
const SIGNATURE_FIELD: &str = "think_tags";

/// Only a tag that starts the reply opens reasoning, so an answer may quote one.
#[derive(Default)]
pub(crate) struct ThinkTags {
    stage: Stage,
    /// What cannot be told apart yet. While `Unopened`, a copy of the text that has gone out.
    held: String,
    has_reasoning: bool,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Start,
    Inside(Tags),
    /// Between the closing tag and the answer.
    Closed,
    /// Text with no tag before it. It may yet prove to be reasoning: some templates open the tag themselves.
    Unopened,
    Answer,
}

impl ThinkTags {
    pub fn filter(&mut self, events: Vec<StreamEvent>) -> Vec<StreamEvent> {
        if matches!(self.stage, Stage::Answer) {
            return events;
        }
        let mut out = Vec::with_capacity(events.len());
        for event in events {
            match event {
                StreamEvent::Text(text) => self.text(text, &mut out),
                // The reply ends or goes on to a call, or the server tells reasoning apart itself.
                other => {
                    self.settle(&mut out);
                    out.push(other);
                }
            }
        }
        out
    }

    fn text(&mut self, text: String, out: &mut Vec<StreamEvent>) {
        match self.stage {
            Stage::Start => self.start(&text, out),
            Stage::Inside(tags) => self.inside(&text, tags, out),
            Stage::Closed if text.trim_start().is_empty() => {}
            Stage::Closed => {
                self.stage = Stage::Answer;
                out.push(StreamEvent::Text(text.trim_start().to_owned()));
            }
            Stage::Unopened => self.unopened(text, out),
            Stage::Answer => out.push(StreamEvent::Text(text)),
        }
    }

    fn start(&mut self, text: &str, out: &mut Vec<StreamEvent>) {
        self.held += text;
        let lead = self.held.trim_start();
        if let Some((tags, rest)) = TAGS.iter().find_map(|&tags| Some((tags, lead.strip_prefix(tags.0)?.to_owned()))) {
            self.held.clear();
            self.stage = Stage::Inside(tags);
            self.inside(&rest, tags, out);
        } else if self.held.len() > LEAD_BYTES_MAX || !TAGS.iter().any(|(opening, _)| opening.starts_with(lead)) {
            self.stage = Stage::Unopened;
            let text = std::mem::take(&mut self.held);
            self.unopened(text, out);
        }
    }

    fn inside(&mut self, text: &str, tags: Tags, out: &mut Vec<StreamEvent>) {
        let pending = std::mem::take(&mut self.held) + text;
        if let Some((reasoning, rest)) = pending.split_once(tags.1) {
            self.close(reasoning, tags, out);
            return self.text(rest.to_owned(), out);
        }
        let partial = (1..tags.1.len()).rev().find(|&length| pending.ends_with(&tags.1[..length])).unwrap_or(0);
        let (reasoning, held) = pending.split_at(pending.len() - partial);
        self.reasoning(reasoning, out);
        self.held = held.to_owned();
    }

    fn unopened(&mut self, text: String, out: &mut Vec<StreamEvent>) {
        const ON_ITS_OWN_LINE: &str = "\n</think>\n";
        let from = self.held.floor_char_boundary(self.held.len().saturating_sub(ON_ITS_OWN_LINE.len()));
        self.held += &text;
        let found = text.contains('\n').then(|| self.held[from..].find(ON_ITS_OWN_LINE)).flatten();
        let Some(at) = found.map(|at| from + at) else {
            if self.held.len() > UNOPENED_BYTES_MAX {
                self.settle(out);
            }
            return out.push(StreamEvent::Text(text));
        };
        let all = std::mem::take(&mut self.held);
        let before = &all[..at];
        let is_quoted = before.contains(THINK.0) || before.matches("```").count() % 2 == 1;
        if is_quoted {
            self.stage = Stage::Answer;
            return out.push(StreamEvent::Text(text));
        }
        if all.len() > text.len() {
            out.push(StreamEvent::Discard);
        }
        self.close(before, THINK, out);
        self.text(all[at + ON_ITS_OWN_LINE.len()..].to_owned(), out);
    }

    fn reasoning(&mut self, text: &str, out: &mut Vec<StreamEvent>) {
        let text = if self.has_reasoning { text } else { text.trim_start() };
        if !text.is_empty() {
            self.has_reasoning = true;
            out.push(StreamEvent::Reasoning(text.to_owned()));
        }
    }

    fn close(&mut self, last: &str, (opening, closing): Tags, out: &mut Vec<StreamEvent>) {
        self.reasoning(last, out);
        if self.has_reasoning {
            let around = [format!("{opening}\n"), format!("{closing}\n\n")];
            out.push(StreamEvent::ThoughtSignature(json!({ SIGNATURE_FIELD: around })));
        }
        self.stage = Stage::Closed;
    }

    /// Lets go of what is held, and looks for no more tags.
    fn settle(&mut self, out: &mut Vec<StreamEvent>) {
        let held = std::mem::take(&mut self.held);
        match self.stage {
            Stage::Start if !held.is_empty() => out.push(StreamEvent::Text(held)),
            Stage::Inside(tags) => self.close(&held, tags, out),
            Stage::Start | Stage::Closed | Stage::Unopened | Stage::Answer => {}
        }
        self.stage = Stage::Answer;
    }
}

/// Reasoning goes back as it came: a server that left it in the text has no field for it.
pub(crate) fn restore(block: Block<'_>) -> Vec<Block<'_>> {
    if let Block::Reasoning { text, thought_signature } = block
        && let Some(opening) = thought_signature[SIGNATURE_FIELD][0].as_str()
        && let Some(closing) = thought_signature[SIGNATURE_FIELD][1].as_str()
    {
        return vec![Block::Text(opening), Block::Text(text), Block::Text(closing)];
    }
    vec![block]
}
