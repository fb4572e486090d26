//! One event of each kind, with the worst that a model, a provider, a tool or a client could put in each field.
//!
//! No struct is completed with `..`, so a new field stops this from compiling.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use tidecode_core::billing::{Billing, Rates, UsageCause};
use tidecode_core::model::{Effort, Finish, ModelKey, Usage};
use tidecode_core::permission::{Action, Approval, AutoOffer, Grant, GrantScope, Mode, OtherCall, Rule};
use tidecode_core::preamble::{Fingerprint, PreambleFacts, RequestFacts};
use tidecode_core::session::ProcessId;
use tidecode_core::session::*;
use tidecode_core::tool::{
    Change, Detail, FileDiff, Label, Outcome, Preview, SavedOutput, Status, ToolKind, Unrecorded,
};

const TEXTS: [&str; 14] = [
    "",
    "plain",
    "\0",
    "\\u0000",
    "\\ud800",
    "\"}]",
    "[[{{",
    "\\",
    "'); DROP TABLE events; --",
    "😀\u{2028}\u{feff}\u{ffff}",
    "\r\n\u{1b}[2J\u{7f}",
    "null",
    "type",
    "$serde_json::private::RawValue",
];

pub struct Hostile(pub fastrand::Rng);

impl Hostile {
    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.0.choice(choices).unwrap()
    }

    fn maybe<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| make(self))
    }

    fn some<T>(&mut self, mut make: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.usize(..3)).map(|_| make(self)).collect()
    }

    fn flag(&mut self) -> bool {
        self.0.bool()
    }

    fn text(&mut self) -> String {
        let mut text = self.pick(TEXTS).to_owned();
        if self.flag() {
            text.push(self.0.char(..));
            text.push_str(self.pick(TEXTS));
        }
        text
    }

    fn id<T: for<'a> From<&'a str>>(&mut self) -> T {
        self.text().as_str().into()
    }

    fn path(&mut self) -> PathBuf {
        let mut bytes = self.text().into_bytes();
        bytes.extend(self.pick([&b""[..], b"caf\xe9", b"\xed\xa0\x80"]));
        OsString::from_vec(bytes).into()
    }

    fn number(&mut self) -> u64 {
        let any = self.0.u64(..);
        self.pick([0, 1, (1 << 53) + 1, 1 << 63, u64::MAX, any])
    }

    fn small(&mut self) -> u32 {
        self.number() as u32
    }

    fn size(&mut self) -> usize {
        self.number() as usize
    }

    fn float(&mut self) -> f64 {
        let any = f64::from_bits(self.0.u64(..));
        let likely = self.0.f64() / 7.0;
        self.pick([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, 5e-324, -0.0, any, any, likely, likely])
    }

    fn value(&mut self) -> Value {
        let mut value = match self.0.u8(..5) {
            0 => Value::Null,
            1 => self.float().into(),
            2 => self.number().into(),
            3 => i64::MIN.into(),
            _ => self.text().into(),
        };
        for _ in 0..self.pick([0, 1, 2, 3, 63, 64, 65, 124, 127, 300]) {
            value = match self.0.u8(..3) {
                0 => Value::Array(vec![value]),
                1 => Value::Object([(self.text(), value)].into_iter().collect()),
                _ => Value::Object([(self.text(), json!(0.1)), (self.text(), value)].into_iter().collect()),
            };
        }
        value
    }

    fn usage(&mut self) -> Usage {
        Usage {
            input_tokens: self.number(),
            output_tokens: self.number(),
            reasoning_tokens: self.number(),
            cache_read_input_tokens: self.number(),
            cache_creation_input_tokens: self.number(),
        }
    }

    fn model(&mut self) -> ModelKey {
        ModelKey { provider: self.text(), model: self.text() }
    }

    fn billing(&mut self) -> Billing {
        Billing { model: self.maybe(Self::model), free: self.flag(), estimated: self.flag() }
    }

    fn cause(&mut self) -> UsageCause {
        self.pick([UsageCause::Subagent, UsageCause::FailedTry, UsageCause::CutSummary, UsageCause::CacheRefresh])
    }

    fn request_facts(&mut self) -> Box<RequestFacts> {
        let [system, instructions, tools, mcp] =
            [(); 4].map(|()| Fingerprint { bytes: self.size(), hash: self.small() });
        let preamble = PreambleFacts { system, instructions, tools, mcp, effort: self.maybe(Self::effort) };
        let rates = self.maybe(|it| Rates {
            input: it.float(),
            output: it.float(),
            cache_read: it.float(),
            cache_write: it.float(),
        });
        Box::new(RequestFacts { preamble, window: self.number(), cache_lifetime_ms: self.maybe(Self::number), rates })
    }

    fn step_started(&mut self) -> Event {
        Event::StepStarted {
            message_id: self.id(),
            model: self.model(),
            iteration: self.small(),
            preamble: self.maybe(Self::recipe_change),
            request: self.maybe(Self::request_facts),
        }
    }

    fn usage_added(&mut self) -> Event {
        Event::UsageAdded {
            usage: self.usage(),
            cost: self.float(),
            cause: self.maybe(Self::cause),
            billing: self.billing(),
        }
    }

    fn compaction_finished(&mut self) -> Event {
        Event::CompactionFinished {
            compacted: self.flag(),
            summary: self.maybe(Self::compaction).map(Box::new),
            usage: self.usage(),
            cost: self.float(),
            billing: self.billing(),
        }
    }

    fn mode(&mut self) -> Mode {
        self.pick([Mode::Ask, Mode::Auto, Mode::Allow, Mode::Plan])
    }

    fn effort(&mut self) -> Effort {
        self.pick([
            Effort::None,
            Effort::Minimal,
            Effort::Low,
            Effort::Medium,
            Effort::High,
            Effort::XHigh,
            Effort::Max,
        ])
    }

    fn rules(&mut self) -> Vec<Rule> {
        self.some(|it| Rule {
            permission: it.text(),
            pattern: it.text(),
            action: it.pick([Action::Allow, Action::Ask, Action::Deny]),
        })
    }

    fn settings(&mut self) -> Settings {
        Settings {
            title: self.maybe(Self::text),
            agent: self.maybe(Self::text),
            model: self.maybe(Self::model),
            effort: self.maybe(Self::effort),
            reset_effort: self.flag(),
            mode: self.maybe(Self::mode),
            rules: self.maybe(Self::rules),
            archived: self.maybe(Self::number),
            worktree: self.flag(),
        }
    }

    fn contents(&mut self) -> Vec<Content> {
        self.some(|it| match it.0.u8(..3) {
            0 => Content::Text { text: it.text() },
            1 => Content::Note { text: it.text() },
            _ => Content::Image { mime: it.text(), data: it.text(), filename: it.maybe(Self::text) },
        })
    }

    fn prompt(&mut self) -> Prompt {
        let task = |it: &mut Self| Task {
            description: it.text(),
            prompt: it.text(),
            agent: it.text(),
            resume: it.maybe(Self::id),
            worktree: it.flag(),
        };
        let kinds = [PromptKind::Turn, PromptKind::Steer, PromptKind::NoReply, PromptKind::Shell, PromptKind::Compact];
        let options = PromptOptions {
            kind: self.pick(kinds),
            model: self.maybe(Self::model),
            agent: self.maybe(Self::text),
            effort: self.maybe(Self::effort),
            system: self.maybe(Self::text),
            tools: self.some(|it| (it.text(), it.flag())).into_iter().collect(),
            undeclared_tools: self.some(Self::text),
            max_steps: self.maybe(Self::small),
            max_tokens: self.maybe(Self::number),
            max_cost: self.maybe(Self::float),
            skip_asks: self.flag(),
            extra_dirs: self.some(Self::path),
            safe_mode: self.flag(),
            trust: self.flag(),
            subtask: self.maybe(task).map(Box::new),
            from_model: self.flag(),
            attachments: self.maybe(|it| it.some(Self::id)),
        };
        Prompt { message_id: self.id(), content: self.contents(), options }
    }

    fn diffs(&mut self) -> Vec<FileDiff> {
        self.some(|it| FileDiff {
            path: it.path(),
            change: it.pick([Change::Added, Change::Modified, Change::Deleted]),
            patch: it.text(),
            additions: it.size(),
            deletions: it.size(),
        })
    }

    fn rung(&mut self) -> GrantScope {
        let count = self.size();
        self.pick([
            GrantScope::ExactAction,
            GrantScope::CommandPrefix { tokens: count },
            GrantScope::PathPrefix { segments: count },
            GrantScope::WholeTool,
        ])
    }

    fn approval(&mut self) -> Approval {
        let others = self.some(|it| OtherCall { call_id: it.id(), approval: it.lone_approval() });
        Approval { others, ..self.lone_approval() }
    }

    fn lone_approval(&mut self) -> Approval {
        let preview = match self.0.u8(..6) {
            0 => Preview::Command { command: self.text(), cwd: self.path() },
            1 => Preview::Edit { files: self.diffs() },
            2 => Preview::Path { path: self.path() },
            _ => Preview::Arguments { arguments: self.value() },
        };
        Approval {
            tool: self.text(),
            permission: self.text(),
            patterns: self.some(Self::text),
            always: self.rules(),
            grants: self.some(|it| Grant { scope: it.rung(), rules: it.rules() }),
            preview,
            note: self.maybe(Self::text),
            is_unconfined: self.flag(),
            proposed: self.maybe(Self::rung),
            prefix: self.maybe(Self::text),
            auto: self.maybe(|it| it.pick([AutoOffer::Edits, AutoOffer::EditsAndCommands])),
            others: Vec::new(),
        }
    }

    fn question(&mut self) -> Question {
        Question {
            id: self.text(),
            question: self.text(),
            header: self.text(),
            question_type: self.maybe(Self::text),
            allow_free_form: self.maybe(Self::flag),
            options: self.some(|it| Choice { id: it.text(), label: it.text(), description: it.maybe(Self::text) }),
        }
    }

    fn ask(&mut self) -> Ask {
        let subject = match self.0.u8(..4) {
            0 => Subject::Plan(Plan { title: self.text(), plan: self.text() }),
            1 => Subject::Questions(self.some(Self::question)),
            _ => Subject::Approval(Box::new(self.approval())),
        };
        Ask { id: self.id(), call_id: self.id(), subject }
    }

    fn answer(&mut self) -> Answer {
        let reply = |it: &mut Self| QuestionAnswer {
            question_id: it.text(),
            selected_option_ids: it.some(Self::text),
            custom_answer: it.maybe(Self::text),
        };
        let grant = Scope::Grant(self.rung());
        let prefix = Scope::Prefix { prefix: self.text(), save: self.flag() };
        match self.0.u8(..4) {
            0 => Answer::Approve {
                scope: self.pick([Scope::Once, Scope::Always, grant, prefix, Scope::Reply, Scope::Auto]),
            },
            1 => Answer::AcceptPlan { mode: self.maybe(Self::mode) },
            2 => Answer::Reply { answers: self.some(reply) },
            _ => Answer::Reject {
                reason: self.maybe(Self::text),
                by: self.pick([Refuser::User, Refuser::Driver, Refuser::Nobody]),
            },
        }
    }

    fn outcome(&mut self) -> Outcome {
        let detail = |it: &mut Self| match it.0.u8(..3) {
            0 => Detail::Command {
                exit_code: it.maybe(|it| it.0.i32(..)),
                timed_out: it.flag(),
                truncated: it.flag(),
                lines: it.size(),
                stdout: it.size()..it.size(),
                stderr: it.size()..it.size(),
                blob: it.maybe(Self::id),
            },
            1 => Detail::Edit { files: it.diffs() },
            _ => it.pick([Detail::Denied, Detail::Rejected, Detail::Interrupted]),
        };
        Outcome {
            status: self.pick([Status::Completed, Status::Failed]),
            output: self.text(),
            title: self.text(),
            detail: self.maybe(detail),
            images: self.contents(),
            seen: self.some(|it| (it.path(), it.text())),
            unread: self.some(|it| (it.path(), it.some(|it| it.small()..it.small()))),
            has_instructions: self.flag(),
            unrecorded: self.maybe(|it| it.pick([Unrecorded::Job, Unrecorded::CutShort])),
            saved: self.maybe(|it| SavedOutput { blob: it.id(), bytes: it.size(), is_for_user: it.flag() }),
            // It has gone into a blob by the time of the event.
            whole: None,
        }
    }

    fn failure(&mut self) -> Failure {
        let kind =
            self.pick([FailureKind::Cancelled, FailureKind::Provider, FailureKind::BadSignature, FailureKind::Limit]);
        Failure { kind, message: self.text(), status: self.maybe(|it| it.0.u16(..)) }
    }

    fn context_truncated(&mut self) -> Event {
        Event::ContextTruncated {
            before: self.id(),
            spared: self.some(Self::id),
            superseded: self.some(Self::id),
            window_tokens: self.maybe(Self::number),
            restores: self.flag(),
        }
    }

    fn recipe_change(&mut self) -> RecipeChange {
        let tool = |it: &mut Self| match it.flag() {
            true => DeclaredTool::BuiltIn(it.text()),
            false => DeclaredTool::Other { name: it.text(), description: it.text(), parameters: it.text() },
        };
        let recipe = PreambleRecipe { agent: self.text(), tools: self.some(tool), mcp_text: self.text() };
        RecipeChange { recipe: recipe.into(), is_by_note: self.flag() }
    }

    fn compaction(&mut self) -> Compaction {
        Compaction {
            message_id: self.id(),
            text: self.text(),
            kept_from: self.maybe(Self::id),
            number: self.small(),
            messages_before: self.size(),
            messages_after: self.size(),
            auto: self.flag(),
            carried: self.maybe(|it| Carried { messages: it.some(|it| (it.id(), it.size())), facts: it.text() }),
        }
    }

    fn changed(&mut self) -> PathChange {
        let version = |it: &mut Self| FileVersion {
            mode: it.small(),
            blob: it.maybe(Self::id),
            ignored: it.maybe(|it| IgnoredFile { modified_ns: it.0.i64(..) }),
        };
        PathChange {
            path: self.path(),
            path_bytes: self.maybe(|it| it.some(|it| it.0.u8(..))),
            before: self.maybe(version),
            after: self.maybe(version),
            time: self.number(),
        }
    }

    fn publication(&mut self) -> Publication {
        let producer = self.pick([Producer::Agent, Producer::Subagent, Producer::User]);
        let revision = Revision { id: self.id(), blob: self.id(), size: self.number(), producer, time: self.number() };
        Publication { filename: self.text(), revision }
    }

    fn attachment(&mut self) -> Attachment {
        Attachment {
            id: self.id(),
            filename: self.text(),
            mime: self.text(),
            size: self.number(),
            blob: self.id(),
            text: self.maybe(Self::id),
        }
    }

    /// A turn and a step begin first and end last, so that the fold takes in what lies between.
    pub fn events(&mut self) -> Vec<Event> {
        let prompt = Box::new(self.prompt());
        let turn_id = prompt.message_id.clone();
        let process = ProcessId { pid: self.small(), boot_id: self.text(), start_time: self.number() };
        let todos = self.some(|it| Todo { content: it.text(), status: it.text(), priority: it.text() });
        let finish = self.pick([Finish::Stop, Finish::ToolCalls, Finish::Length, Finish::Refusal]);
        let user = self.maybe(Self::id);
        vec![
            Event::SessionCreated {
                directory: self.path(),
                parent: self.maybe(Self::id),
                user,
                settings: self.settings(),
            },
            Event::SessionUpdated { settings: self.settings() },
            Event::TitleWritten { usage: self.usage(), cost: self.float(), billing: self.billing() },
            Event::Forked,
            Event::SessionDeleted,
            Event::PromptQueued { prompt, process: self.text(), resumable: self.flag() },
            Event::TurnStarted {
                turn_id,
                model: self.model(),
                agent: self.text(),
                notes: self.contents(),
                plans: self.pick([false, true]),
                environment: self.maybe(Self::text),
            },
            Event::PromptWithdrawn { message_id: self.id() },
            Event::PromptNoted { message_id: self.id() },
            Event::UserSteered { message_id: self.id(), text: self.text(), notes: self.contents() },
            Event::NoteAdded { message_id: self.id(), text: self.text() },
            self.step_started(),
            Event::TextDelta { text: self.text() },
            Event::TextDelta { text: self.text() },
            Event::ReasoningDelta { text: self.text() },
            Event::ReasoningSigned { thought_signature: self.value() },
            Event::ToolCallStarted {
                call_id: self.id(),
                tool: self.text(),
                label: self.maybe(|it| {
                    Box::new(Label { title: it.text().into(), ..Label::new(ToolKind::Other, "", ["", ""], "") })
                }),
            },
            Event::ToolCallArgsDelta {
                call_id: self.id(),
                arguments: self.value().to_string(),
                thought_signature: self.maybe(Self::value),
                wrapped: self.maybe(Self::text),
            },
            Event::StreamInterrupted { discarded: self.small() },
            Event::RetryScheduled { attempt: self.small(), message: self.text(), next: self.number() },
            Event::ReplyFinished { finish, usage: self.usage(), cost: self.float(), billing: self.billing() },
            Event::ApprovalRequired { ask: self.ask() },
            Event::PlanProposed { ask: self.ask() },
            Event::UserQuestionsAsked { ask: self.ask() },
            Event::ApprovalDecided { ask_id: self.id(), call_id: self.id(), answer: self.answer() },
            Event::PlanDecided { ask_id: self.id(), call_id: self.id(), answer: self.answer() },
            Event::UserQuestionsAnswered { ask_id: self.id(), call_id: self.id(), answer: self.answer() },
            Event::ToolCallRunning { call_id: self.id() },
            Event::CommandSpawned { call_id: self.id(), process },
            Event::CommandOutput { call_id: self.id(), tail: self.text() },
            Event::SubagentStarted { call_id: self.id(), session: self.id() },
            self.usage_added(),
            Event::ToolCallCompleted { call_id: self.id(), outcome: Box::new(self.outcome()) },
            Event::TaskPlanUpdated { todos },
            Event::SessionMoved {
                relocation: Relocation { directory: self.path(), from: self.path(), to: self.path() },
            },
            Event::ModeSwitched { before: Box::new(self.settings()), after: Box::new(self.settings()) },
            Event::StepFinished { failure: self.maybe(Self::failure) },
            Event::Warning { message: self.text() },
            self.context_truncated(),
            Event::ResultsDropped { call_ids: self.some(Self::id) },
            Event::ImagesDropped,
            Event::ReasoningDropped,
            Event::CompactionStarted { auto: self.flag() },
            self.compaction_finished(),
            Event::FilesChanged {
                call_id: self.id(),
                changes: self.some(Self::changed),
                uncovered: self.some(Self::text),
            },
            Event::OutputPublished { publication: self.publication() },
            Event::Attached { attachment: self.attachment() },
            Event::Abridged {
                event: Box::new(Event::Warning { message: self.text() }),
                blob: self.id(),
                bytes: self.small() as usize,
            },
            Event::TurnStopping { failure: self.failure() },
            Event::TurnCompleted { usage: self.usage(), cost: self.float() },
            Event::TurnCancelled { usage: self.usage(), cost: self.float() },
            Event::TurnRefused { usage: self.usage(), cost: self.float() },
            Event::TurnFailed { failure: self.failure(), usage: self.usage(), cost: self.float() },
            Event::Reverted { message_id: self.maybe(Self::id), left: self.some(Self::path) },
            Event::MessagesRemoved { message_ids: self.some(Self::id) },
        ]
    }
}
