//! The hooks around one call.

use serde_json::{Map, Value, json};
use tidecode_config::Hook;
use tidecode_core::tool::{Detail, Outcome, Status, add_note};
use tidecode_exec::OutputLimits;

use super::{Handler, Hooks};

fn refused(cause: &str) -> Outcome {
    Outcome::stopped(Detail::Denied, format!("Denied by {cause}\nOther calls may still work."))
}

/// The arguments with which a hook that can refuse a call is invoked. For `edit` that is once for each replacement, as
/// if it stood alone, so that a guard which reads `new_string` sees all of them.
fn guarded_arguments(tool: &str, arguments: &str) -> Vec<String> {
    let call = if tool == "edit" { serde_json::from_str::<Map<String, Value>>(arguments).ok() } else { None };
    let mut call = call.unwrap_or_default();
    let alone = |edit: Value, call: &Map<String, Value>| {
        let mut fields = call.clone();
        fields.extend(edit.as_object().cloned().unwrap_or_default());
        Value::Object(fields).to_string()
    };
    match call.shift_remove("edits") {
        Some(Value::Array(edits)) if !edits.is_empty() => edits.into_iter().map(|edit| alone(edit, &call)).collect(),
        _ => vec![arguments.to_owned()],
    }
}

impl Hooks {
    /// `permission.ask`. It can only refuse, as an error does.
    pub async fn permit(&self, tool: &str, arguments: &str, permission: &str) -> Result<(), Outcome> {
        let hook = Hook::PermissionAsk.name();
        for handler in self.handlers(&hook) {
            for arguments in guarded_arguments(tool, arguments) {
                let input = json!({ "toolName": tool, "toolArgs": arguments, "permission": permission });
                let output = self.invoke(&handler, &hook, input).await.map_err(|cause| refused(&cause))?;
                if output["allowed"] == false {
                    let reason = output["reason"].as_str().unwrap_or("it gave no reason");
                    return Err(refused(&match handler {
                        Handler::Plugin(plugin) => format!("plugin {}: {reason}", plugin.name),
                        Handler::Command(_) => format!("a {hook} hook: {reason}"),
                    }));
                }
            }
        }
        Ok(())
    }

    /// `tool.execute.before`. An error stops the call.
    pub async fn before(&self, tool: &str, arguments: &str) -> Result<(), Outcome> {
        let hook = Hook::ToolBefore.name();
        for handler in self.handlers(&hook) {
            for arguments in guarded_arguments(tool, arguments) {
                let input = json!({ "toolName": tool, "toolArgs": arguments });
                self.invoke(&handler, &hook, input).await.map_err(|cause| refused(&cause))?;
            }
        }
        Ok(())
    }

    /// `shell.env`: the variables to add to a command's. Each handler sees those that earlier ones added.
    pub async fn shell_env(&self) -> Result<Vec<(String, String)>, Outcome> {
        let hook = Hook::ShellEnv.name();
        let mut env = Map::new();
        for handler in self.handlers(&hook) {
            let output = self.invoke(&handler, &hook, json!({ "env": env })).await;
            let output = output.map_err(|cause| Outcome::failed(format!("Not run: {cause}")))?;
            env.extend(output["env"].as_object().cloned().unwrap_or_default());
        }
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        Ok(env.into_iter().map(|(name, value)| (name, text(value))).collect())
    }

    /// `tool.execute.after`, which may rewrite the outcome. The call has had its effect, so an error only adds a note.
    pub async fn after(&self, tool: &str, arguments: &str, outcome: &mut Outcome, limits: OutputLimits) {
        let hook = Hook::ToolAfter.name();
        let handlers = self.handlers(&hook);
        // A hook may be there to redact, so the model must get nothing that the hook has not seen.
        if !handlers.is_empty() {
            limits.withhold_whole(outcome);
        }
        for handler in handlers {
            let failed = outcome.status == Status::Failed;
            let input = json!({ "toolName": tool, "toolArgs": arguments, "output": outcome.output, "isError": failed });
            let output = self.invoke(&handler, &hook, input).await;
            let output = output.map_err(|cause| add_note(&mut outcome.output, cause)).unwrap_or_default();
            if let Some(failed) = output["isError"].as_bool() {
                outcome.status = if failed { Status::Failed } else { Status::Completed };
            }
            if let Some(text) = output["output"].as_str().filter(|text| *text != outcome.output) {
                outcome.output = limits.clip(text);
                // What the hook took out must not be stored.
                outcome.whole = None;
                if let Some(Detail::Command { stdout, stderr, .. }) = &mut outcome.detail {
                    (*stdout, *stderr) = (0..outcome.output.len(), 0..0);
                }
            }
        }
    }
}
