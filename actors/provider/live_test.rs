//! `provider test`: a short real conversation, encoded and sent by the same code as a turn's.

use std::sync::Arc;

use serde_json::json;
use tidecode_core::model::{Effort, ModelMessage};
use tidecode_core::permission::Permission;
use tidecode_core::provider_test::ProviderCheckName::{
    self, Cache, Image, Reasoning, SecondPrompt, ToolCall, ToolResult,
};
use tidecode_core::provider_test::ProviderCheckResult::{self, Failed, NotSeen, Passed, Skipped};
use tidecode_core::provider_test::{ProviderCheck, ProviderTestReport};
use tidecode_core::session::{Content, Failure, FailureKind, Part};
use tidecode_core::tool::{Outcome, Spec, is_written_call};
use tidecode_provider::{Model, Preamble, ProviderKind, Quirk, RequestEncoder, Tuning};

use super::Providers;
use super::whole_reply::WholeReply;

const REPLY_TOKENS_MAX: u64 = 4096;
/// Hosts cache no prompt under 1,024 to 4,096 tokens. This many lines are about 5,000.
const PADDING_LINES: u64 = 400;
/// Keeps the padding to a third of a small context.
const CONTEXT_TOKENS_PER_LINE: u64 = 40;
const QUOTE_CHARS_MAX: usize = 80;

const TOOL: &str = "open_locker";
const SYSTEM: &str = "You are testing a connection. Follow each instruction, and keep your answers short.";
const FIRST_PROMPT: &str = "Work out the sum of the primes between 10 and 30. Call open_locker with that number, \
    then tell me the word that is in the locker.";
const WORD: &str = "walrus";
const SECOND_PROMPT: &str = "Say that word once more, and nothing else.";
const IMAGE_PROMPT: &str = "What colour is this image? Answer with one English word.";
const COLOUR: &str = "green";
/// A green square of 64 pixels.
const IMAGE_PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAATElEQVR42u3PQQkAAAgAseufxohG8C0MVmA1/SYgIC\
    AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgcFm9wQCm4tMdPQAAAABJRU5ErkJggg==";

enum Said {
    User(Vec<Content>),
    Model(Vec<Part>),
}

struct LiveTest<'a> {
    providers: &'a Providers,
    model: Arc<Model>,
    conversation: Vec<Said>,
    /// Whether the provider has taken a request that held the model's earlier reasoning.
    took_reasoning: bool,
    report: ProviderTestReport,
}

impl Providers {
    /// Makes at most four requests, each with one retry.
    pub async fn test(&self, kind: ProviderKind, model: Arc<Model>) -> ProviderTestReport {
        let cost = model.has_cost().then_some(0.0);
        let report = ProviderTestReport { model: model.key.to_string(), cost, ..ProviderTestReport::default() };
        let mut test = LiveTest { providers: self, model, conversation: Vec::new(), took_reasoning: false, report };
        // A local server caches a prompt of any length, and may take minutes over a long one.
        let padding = if kind == ProviderKind::Remote { PADDING_LINES } else { 0 };
        if test.converse(padding).await.is_some() {
            test.check_reasoning_and_cache();
            test.check_image().await;
        }
        for name in [ToolCall, ToolResult, SecondPrompt, Reasoning, Cache, Image] {
            if !test.report.checks.iter().any(|check| check.name == name) {
                test.note(name, Skipped, "an earlier request failed");
            }
        }
        test.report.checks.sort_by_key(|check| check.name as u8);
        test.report
    }
}

impl LiveTest<'_> {
    /// `None` if a request failed.
    async fn converse(&mut self, padding: u64) -> Option<()> {
        let lines = 0..padding.min(self.model.context / CONTEXT_TOKENS_PER_LINE);
        let padding: String =
            lines.map(|line| format!("\nLine {line} only makes this prompt long enough to cache.")).collect();
        let preamble = self.preamble(format!("{SYSTEM}{padding}"), vec![tool()]);

        self.conversation.push(Said::User(vec![text(FIRST_PROMPT)]));
        let first = self.step(&preamble, ToolCall).await?;
        let called = self.check_call(&first);
        if called {
            let second = self.step(&preamble, ToolResult).await?;
            if second.text().to_lowercase().contains(WORD) {
                self.note(ToolResult, Passed, "the model read the result");
            } else {
                self.note(ToolResult, Failed, format!("the answer lacks the word in the result: {}", quote(&second)));
            }
        } else {
            self.note(ToolResult, Skipped, "there was no call to answer");
        }
        self.conversation.push(Said::User(vec![text(SECOND_PROMPT)]));
        self.step(&preamble, SecondPrompt).await?;
        self.note(SecondPrompt, Passed, "the provider took the whole conversation back");
        Some(())
    }

    /// Says whether there was a call to answer.
    fn check_call(&mut self, reply: &WholeReply) -> bool {
        let Some(call) = reply.calls().next() else {
            let detail = if is_written_call(&reply.text(), |name| name == TOOL) {
                "the call came as text: turn on the server's parser for tool calls".to_owned()
            } else {
                format!("the model made no call: {}", quote(reply))
            };
            self.note(ToolCall, Failed, detail);
            return false;
        };
        match &call.malformed {
            None if call.tool == TOOL => self.note(ToolCall, Passed, "the model called the tool"),
            None => self.note(ToolCall, Failed, "the model called a tool that was not offered"),
            Some(cause) => self.note(ToolCall, Failed, format!("the arguments cannot be read: {cause}")),
        }
        true
    }

    fn check_reasoning_and_cache(&mut self) {
        if self.took_reasoning {
            self.note(Reasoning, Passed, "the model reasoned, and the provider took the history that has it");
        } else {
            self.note(Reasoning, NotSeen, "the model showed no reasoning");
        }
        match self.report.usage.cache_read_input_tokens {
            0 => self.note(Cache, NotSeen, "the provider reported no cached tokens"),
            tokens => self.note(Cache, Passed, format!("{tokens} tokens were read from the cache")),
        }
    }

    async fn check_image(&mut self) {
        if self.model.has(Quirk::TextOnly) {
            return self.note(Image, NotSeen, "the model takes no images");
        }
        let image = Content::Image { mime: "image/png".into(), data: IMAGE_PNG.into(), filename: None };
        self.conversation = vec![Said::User(vec![text(IMAGE_PROMPT), image])];
        match self.send(&self.preamble(SYSTEM.to_owned(), Vec::new())).await {
            Ok(reply) if reply.text().to_lowercase().contains(COLOUR) => self.note(Image, Passed, "the model saw it"),
            Ok(reply) => self.note(Image, NotSeen, format!("the model did not name its colour: {}", quote(&reply))),
            Err(failure) if failure.kind == FailureKind::BadImage => self.note(Image, NotSeen, failure.message),
            Err(failure) => self.note(Image, Failed, failure.message),
        }
    }

    /// Adds the model's next reply to the conversation, with a result for each call. A failure is that of `check`.
    async fn step(&mut self, preamble: &Arc<Preamble>, check: ProviderCheckName) -> Option<WholeReply> {
        let reply = match self.send(preamble).await {
            Ok(reply) => reply,
            Err(failure) => {
                if failure.kind != FailureKind::Interrupted {
                    self.providers.0.failures.record_any(&self.model.endpoint, failure.kind).await;
                }
                if failure.kind == FailureKind::BadSignature {
                    self.note(Reasoning, Failed, "the provider refused the model's own reasoning");
                }
                self.note(check, Failed, failure.message);
                return None;
            }
        };
        let is_reasoning = |part: &Part| matches!(part, Part::Reasoning(_));
        self.took_reasoning |=
            self.conversation.iter().any(|said| matches!(said, Said::Model(parts) if parts.iter().any(is_reasoning)));
        let mut parts = reply.parts.clone();
        for part in &mut parts {
            if let Part::Call(call) = part {
                call.outcome = Some(Outcome::completed(format!("The word in the locker is {WORD}.")));
            }
        }
        self.conversation.push(Said::Model(parts));
        Some(reply)
    }

    async fn send(&mut self, preamble: &Arc<Preamble>) -> Result<WholeReply, Failure> {
        let messages = self.conversation.iter().map(|said| match said {
            Said::User(content) => ModelMessage::User { content, images: true },
            Said::Model(parts) => ModelMessage::Reply { model: &self.model.key, parts, masked: false, images: true },
        });
        let body = RequestEncoder::default().body(&self.model, preamble, 0, messages);
        self.report.requests += 1;
        let reply = self.providers.whole_reply(&self.model, body).await?;
        self.report.usage += reply.usage;
        self.report.cost = self.report.cost.map(|cost| cost + reply.cost);
        Ok(reply)
    }

    fn preamble(&self, system: String, tools: Vec<Spec>) -> Arc<Preamble> {
        let max_tokens = Some(REPLY_TOKENS_MAX.min(self.model.output));
        Arc::new(Preamble::new(system, tools, Tuning { effort: Some(Effort::Low), max_tokens, ..Tuning::default() }))
    }

    fn note(&mut self, name: ProviderCheckName, result: ProviderCheckResult, detail: impl Into<String>) {
        let detail = self.model.endpoint.redact(&detail.into());
        self.report.checks.push(ProviderCheck { name, result, detail });
    }
}

fn tool() -> Spec {
    Spec {
        name: TOOL.to_owned(),
        aliases: &[],
        description: "Opens a locker, and returns the word that is in it.".to_owned(),
        permission: Permission::Read,
        label: None,
        parameters: json!({"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}),
        accepts: None,
        renamed: Vec::new(),
    }
}

fn text(text: &str) -> Content {
    Content::Text { text: text.to_owned() }
}

fn quote(reply: &WholeReply) -> String {
    format!("{:?}", reply.text().trim().chars().take(QUOTE_CHARS_MAX).collect::<String>())
}
