//! The moments at which plugins, and then the shell commands under `hooks` in config, are called.

mod call;
mod notice;
mod shell;

use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_config::Hook;
use tidecode_core::session::machine::TurnConfig;
use tidecode_core::session::{Content, SessionId};
use tidecode_extension::Project;

use super::{Plugin, PluginSet, Plugins};
use crate::{Engine, Error};
pub(super) use notice::HookDispatcher;
pub use notice::HookNotice;

/// One session's hooks.
#[derive(Clone)]
pub struct Hooks(Arc<SessionHooks>);

struct SessionHooks {
    dispatcher: HookDispatcher,
    project: Arc<Project>,
    plugins: PluginSet,
    session: SessionId,
}

enum Handler<'a> {
    Plugin(&'a Plugin),
    Command(&'a str),
}

impl Hooks {
    /// `None` where nothing could be called, so that such a turn does no work for them.
    pub fn new(all: &Plugins, project: &Arc<Project>, plugins: &PluginSet, session: &SessionId) -> Option<Self> {
        (!plugins.0.is_empty() || !project.config.hooks.is_empty()).then(|| {
            let project = Arc::clone(project);
            let plugins = plugins.clone();
            let session = session.clone();
            Self(Arc::new(SessionHooks { dispatcher: all.dispatcher.clone(), project, plugins, session }))
        })
    }

    fn handlers(&self, hook: &str) -> Vec<Handler<'_>> {
        let plugins = self.0.plugins.0.iter().filter(|plugin| plugin.has_hook(hook));
        let commands = self.0.project.config.hooks.iter().filter(|(known, _)| known.name() == hook);
        let commands = commands.flat_map(|(_, commands)| commands).map(|command| Handler::Command(command));
        plugins.map(|plugin| Handler::Plugin(plugin)).chain(commands).collect()
    }

    /// `input` is an object. An error starts with the name of the plugin or hook.
    async fn invoke(&self, handler: &Handler<'_>, hook: &str, mut input: Value) -> Result<Value, String> {
        input["sessionId"] = json!(self.0.session);
        input["directory"] = json!(self.0.project.directory);
        match handler {
            Handler::Plugin(plugin) => plugin.invoke(hook, &input).await,
            Handler::Command(command) => shell::run(&self.0.project, command, hook, &input)
                .await
                .map_err(|cause| format!("{hook} hook: {cause}")),
        }
    }

    /// Calls every handler, whatever the others say.
    async fn invoke_all(&self, hook: &str, input: &Value) -> Vec<Result<Value, String>> {
        let mut outputs = Vec::new();
        for handler in self.handlers(hook) {
            outputs.push(self.invoke(&handler, hook, input.clone()).await);
        }
        outputs
    }

    /// Adds what `session.start` gives to the session's first prompt.
    pub async fn start_session(&self, turn_config: &mut TurnConfig) {
        let note = |text: &str| (!text.trim().is_empty()).then(|| Content::Note { text: text.to_owned() });
        for output in self.invoke_all(&Hook::SessionStart.name(), &json!({})).await {
            match output {
                Ok(Value::String(text)) => turn_config.notes.extend(note(&text)),
                Ok(output) => {
                    let texts = output["additionalContext"].as_array().into_iter().flatten();
                    turn_config.notes.extend(texts.filter_map(Value::as_str).filter_map(note));
                }
                Err(cause) => turn_config.warnings.push(cause),
            }
        }
    }
}

impl Engine {
    async fn hooks(&self, session: &SessionId) -> Result<Option<Hooks>, Error> {
        let project = self.project(&self.summary(session).await?.directory, false).await?;
        let (plugins, _) = self.plugins.running(&project, &mut Vec::new()).await;
        Ok(Hooks::new(&self.plugins, &project, &plugins, session))
    }

    /// Calls the hook of this name, with `data` in its input, and waits for it. Its output is not used.
    pub async fn send_hook(&self, session: &SessionId, hook: &str, data: Value) -> Result<(), Error> {
        let Some(hooks) = self.hooks(session).await? else { return Ok(()) };
        let _lease = hooks.0.plugins.lease();
        let outputs = hooks.invoke_all(hook, &json!({ "data": data })).await;
        outputs.into_iter().try_for_each(|output| output.map(drop).map_err(Error::Invalid))
    }

    /// Calls `session.end` for a session that is about to be deleted.
    pub(crate) async fn end_session_hooks(&self, session: &SessionId) {
        let hooks = match self.plugins.dispatcher.take_open(session) {
            None => self.hooks(session).await.ok().flatten(),
            open => open,
        };
        if let Some(hooks) = hooks {
            hooks.end_session();
        }
    }
}
