//! What extensions need of a running engine: plugins, hooks, and the files that a prompt refers to.

mod hooks;
mod plugin;
mod plugins;
mod process;
mod references;

use tidecode_core::session::{Prompt, PromptKind, SessionId, invocation};

use crate::{Engine, Error, blocking};
pub(crate) use hooks::{HookNotice, Hooks};
pub use plugin::Plugin;
pub(crate) use plugins::{PluginLease, PluginSet, Plugins};
pub(crate) use references::References;

impl Engine {
    /// The prompt with its slash command, if it has one, carried out.
    pub(crate) async fn expand(&self, session: &SessionId, mut prompt: Prompt) -> Result<Prompt, Error> {
        if !matches!(prompt.options.kind, PromptKind::Turn | PromptKind::Steer) || invocation(&prompt.content).is_none()
        {
            return Ok(prompt);
        }
        let project = self.project(&self.summary(session).await?.directory, prompt.options.trust).await?;
        self.expand_mcp_prompt(&project, session, &mut prompt).await?;
        blocking(move || project.expand(&mut prompt).map(|()| prompt)).await?.map_err(Error::Invalid)
    }
}
