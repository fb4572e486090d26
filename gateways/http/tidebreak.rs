//! Tidebreak's names for tools and approvals, and the fields that its frames have beyond the journal's own.

use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;
use tidecode_core::model::ModelKey;
use tidecode_core::path::label;
use tidecode_core::permission::{Approval, GrantScope, Permission};
use tidecode_core::session::{Answer, Call, CallId, Event, FailureKind, MessageId, State, Subject};
use tidecode_core::tool::{Detail, FileDiff, Outcome, Preview};
use tidecode_permission::simple_words;

/// The fields that are added to a frame's event. No name may clash with one of the event's own.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Extra<'a> {
    CallStarted {
        name: &'a str,
    },
    ApprovalRequired {
        call_id: &'a CallId,
        class: &'static str,
        auto_judging: bool,
        #[serde(flatten)]
        fields: ApprovalFields<'a>,
    },
    ApprovalDecided {
        approved: bool,
    },
    Parked {
        call_id: &'a CallId,
        turn_id: &'a MessageId,
    },
    CallCompleted {
        #[serde(skip_serializing_if = "Option::is_none")]
        action: Option<Action>,
        #[serde(skip_serializing_if = "Option::is_none")]
        result: Option<ExecResult<'a>>,
    },
    Refused {
        refusal: Refusal,
    },
    Failed {
        category: &'static str,
        #[serde(skip_serializing_if = "Option::is_none")]
        model: Option<String>,
    },
}

#[derive(Serialize)]
pub(crate) struct Refusal {
    /// Always null: the journal does not record the provider's reason.
    category: (),
    partial_output: bool,
}

#[derive(Serialize)]
#[serde(tag = "tool", rename = "exec")]
pub(crate) struct ExecResult<'a> {
    exit_code: Option<i32>,
    timed_out: bool,
    output_truncated: bool,
    stdout: &'a str,
    stderr: &'a str,
}

/// What both the journal's frame and the request to a driver say of an approval.
#[derive(Serialize)]
pub struct ApprovalFields<'a> {
    action: &'a str,
    approval: &'a str,
    grant_rungs: Vec<GrantScope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<Action>,
}

/// A call's preview.
#[derive(Serialize)]
#[serde(tag = "tool", rename_all = "snake_case")]
pub(crate) enum Action {
    /// `files` are those staged for the command, and a local command needs none.
    Exec {
        command: String,
        args: Vec<String>,
        cwd: String,
        files: [(); 0],
    },
    WriteFile {
        path: String,
        diff: String,
    },
    ReadFile {
        path: String,
    },
    WebSearch {
        query: Value,
        domains: Value,
    },
    WebExtract {
        url: Value,
    },
    DelegateAgent {
        task: Value,
        network: bool,
    },
}

impl<'a> Extra<'a> {
    /// `state` is the session just after the event.
    pub fn of(event: &'a Event, state: &'a State) -> Option<Self> {
        let directory = &state.summary.directory;
        Some(match event {
            Event::ToolCallStarted { tool, .. } => Self::CallStarted { name: tool_name(tool) },
            Event::ApprovalRequired { ask } => {
                let Subject::Approval(approval) = &ask.subject else { return None };
                let class = if approval.permission == Permission::Edit && approval.tool != "bash" {
                    "workspace"
                } else {
                    "sensitive"
                };
                let fields = ApprovalFields::new(approval, directory);
                Self::ApprovalRequired { call_id: &ask.call_id, class, auto_judging: false, fields }
            }
            Event::ApprovalDecided { answer, .. } => {
                Self::ApprovalDecided { approved: matches!(answer, Answer::Approve { .. }) }
            }
            Event::PlanProposed { ask } | Event::UserQuestionsAsked { ask } => {
                Self::Parked { call_id: &ask.call_id, turn_id: &state.turn.as_ref()?.id }
            }
            Event::ToolCallCompleted { call_id, outcome } => Self::CallCompleted {
                action: state.step()?.call(call_id).and_then(|call| Action::taken(call, outcome, directory)),
                result: ExecResult::of(outcome),
            },
            Event::TurnRefused { .. } => {
                let partial_output = state.steps().next_back().is_some_and(|step| !step.text().is_empty());
                Self::Refused { refusal: Refusal { category: (), partial_output } }
            }
            Event::TurnFailed { failure, .. } => {
                let category = match failure.kind {
                    FailureKind::RateLimited => "rate_limited",
                    FailureKind::Auth => "auth",
                    FailureKind::Transient => "transient",
                    _ => "unknown",
                };
                let model = state.steps().next_back().map(|step| &step.model).filter(|key| !key.provider.is_empty());
                Self::Failed { category, model: model.map(wire_key) }
            }
            _ => return None,
        })
    }
}

/// `provider::model`, or a provider alone for its default model.
pub fn wire_key(key: &ModelKey) -> String {
    if key.model.is_empty() { key.provider.clone() } else { format!("{}::{}", key.provider, key.model) }
}

fn tool_name(tool: &str) -> &str {
    match tool {
        "bash" | "shell" => "exec",
        "write" | "edit" | "apply_patch" => "write_file",
        "read" | "list" => "read_file",
        "websearch" => "web_search",
        "webfetch" => "web_extract",
        "task" => "spawn_sandbox_agent",
        "plan_exit" => "exit_plan_mode",
        "question" => "ask_user_questions",
        _ if tool.starts_with("mcp__") || tool.starts_with("plugin__") => "other",
        _ => tool,
    }
}

impl<'a> ApprovalFields<'a> {
    pub fn new(approval: &'a Approval, directory: &Path) -> Self {
        let action = tool_name(&approval.tool);
        let kind = match action {
            _ if approval.permission == Permission::ExternalDirectory => &approval.permission,
            "exec" => "exec_may_run_networked_command",
            "write_file" => "workspace_may_modify_files",
            "web_search" => "web_search_may_share_query",
            "web_extract" => "web_extract_may_fetch_url",
            "spawn_sandbox_agent" => "delegate_may_run_background_agent",
            _ if approval.permission == Permission::Mcp => "external_mcp_may_call_server",
            _ => &approval.permission,
        };
        let preview = match &approval.preview {
            Preview::Command { command, cwd } => Some(Action::exec(command, cwd)),
            Preview::Edit { files } => Action::write(files, directory),
            Preview::Path { path } => Some(Action::ReadFile { path: label(path, directory) }),
            Preview::Arguments { arguments } => Action::from_arguments(&approval.tool, arguments, directory),
        };
        Self { action, approval: kind, grant_rungs: approval.grants.iter().map(|grant| grant.scope).collect(), preview }
    }
}

impl Action {
    fn exec(line: &str, cwd: &Path) -> Self {
        let mut args = simple_words(line).unwrap_or_else(|| vec!["bash".into(), "-c".into(), line.into()]);
        Self::Exec { command: args.remove(0), args, cwd: cwd.display().to_string(), files: [] }
    }

    /// The path is the first file's, and the diff covers them all.
    fn write(files: &[FileDiff], directory: &Path) -> Option<Self> {
        let diff = files.iter().map(|file| file.patch.as_str()).collect();
        Some(Self::WriteFile { path: label(&files.first()?.path, directory), diff })
    }

    fn taken(call: &Call, outcome: &Outcome, directory: &Path) -> Option<Self> {
        match &outcome.detail {
            Some(Detail::Edit { files }) => Self::write(files, directory),
            _ => Self::from_arguments(&call.tool, &serde_json::from_str(&call.arguments).ok()?, directory),
        }
    }

    fn from_arguments(tool: &str, arguments: &Value, directory: &Path) -> Option<Self> {
        let field = |name| arguments.get(name).cloned();
        Some(match tool_name(tool) {
            "exec" => {
                let cwd = directory.join(arguments["workdir"].as_str().unwrap_or("."));
                Self::exec(arguments.get("command")?.as_str()?, &cwd.components().collect::<PathBuf>())
            }
            "web_search" => Self::WebSearch {
                query: field("query")?,
                domains: field("domains").unwrap_or(Value::Array(Vec::new())),
            },
            "web_extract" => Self::WebExtract { url: field("url")? },
            "spawn_sandbox_agent" => Self::DelegateAgent { task: field("prompt")?, network: true },
            _ => return None,
        })
    }
}

impl<'a> ExecResult<'a> {
    fn of(outcome: &'a Outcome) -> Option<Self> {
        let Some(Detail::Command { exit_code, timed_out, truncated, stdout, stderr, .. }) = &outcome.detail else {
            return None;
        };
        let part = |range: &Range<usize>| outcome.output.get(range.clone()).unwrap_or_default();
        Some(Self {
            exit_code: *exit_code,
            timed_out: *timed_out,
            output_truncated: *truncated,
            stdout: part(stdout),
            stderr: part(stderr),
        })
    }
}
