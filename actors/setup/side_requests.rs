//! The requests for summaries and titles.

use std::sync::Arc;

use tidecode_core::model::ModelMessage;
use tidecode_core::session::{Content, State};
use tidecode_provider::{Model, Preamble, RequestBody, RequestEncoder, Tuning};

use super::TurnResources;

/// The hidden agents that write summaries and titles.
pub const SUMMARISER: &str = "compaction";
pub const TITLER: &str = "title";
const SUMMARY_REQUEST: &str =
    "Write a summary of this session so far, to replace its older messages. Call no tool, and do no more of the work.";

impl TurnResources {
    /// A request that gives `text` to one of the hidden agents, with no tools and no history.
    pub fn side_request(&self, agent: &str, text: String) -> Result<(Arc<Model>, RequestBody), String> {
        let model = self.small_model.as_ref().or(self.model.as_ref()).ok_or("there is no model")?;
        let system = self.project.system_prompt(self.project.agent(Some(agent), false)?, model.context);
        // The user's limit may be meant for short answers, so it applies only if the model's own is unknown.
        let max_tokens = self.project.config.max_tokens.filter(|_| !model.is_output_known);
        let preamble = Arc::new(Preamble::new(system, Vec::new(), Tuning { max_tokens, ..Tuning::default() }));
        let entry = ModelMessage::User { content: &[Content::Text { text }], images: false };
        Ok((Arc::clone(model), RequestEncoder::default().body(model, &preamble, 0, [entry].into_iter())))
    }

    /// The session's next request with a last message that asks for a summary, to which `more` is added.
    pub fn summary_request(
        &self,
        state: &State,
        mut encoder: RequestEncoder,
        more: &str,
    ) -> Result<(Arc<Model>, RequestBody), String> {
        let model = self.model.as_ref().ok_or("there is no model")?;
        let task = self.project.system_prompt(self.project.agent(Some(SUMMARISER), false)?, model.context);
        let content = [Content::Note { text: format!("{SUMMARY_REQUEST}\n\n{task}\n\n{more}") }];
        let entries = state.entries().chain([ModelMessage::User { content: &content, images: false }]);
        Ok((Arc::clone(model), encoder.body(model, &self.preamble, state.view.epoch, entries)))
    }
}
