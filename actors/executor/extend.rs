//! What extensions add to a call: its hooks, and the instructions of the directory that it works in.

use tidecode_core::permission::{Intent, Need, Permission, ReadFilter, Verdict};
use tidecode_core::tool::{Outcome, Status};
use tidecode_exec::Placement;
use tidecode_extension::DirInstructions;
use tidecode_sys::sync::lock;
use tidecode_tools::Context;

use super::CallContext;
use crate::setup::TurnResources;

/// The instructions of the directories above the one file that the call reads or edits. Blocks.
pub fn instructions(setup: &TurnResources, intent: &Intent, context: &Context, epoch: u64) -> Vec<DirInstructions> {
    match (&intent.needs[..], &setup.model) {
        (
            [Need::Read(path) | Need::Edit(path)] | [Need::Read(path) | Need::Edit(path), Need::Symlink { .. }],
            Some(model),
        ) => setup.project.instructions_above(path, (&context.seen.hashes, epoch), model.context),
        _ => Vec::new(),
    }
}

impl CallContext {
    /// `permission.ask` runs once for each call that needs permission, even if a rule or the mode gives it.
    pub(super) async fn judge_with_hooks(&self, intent: Intent) -> Result<(Verdict, Placement), Outcome> {
        let guarded = intent.needs.iter().find_map(Need::guarded_permission);
        let (verdict, placement) = self.judge(intent).await?;
        let permission = match &verdict {
            Verdict::Ask(approval) => Some(approval.permission.as_str()),
            Verdict::Allow(_) => guarded.filter(|_| self.approved.is_none()).map(Permission::name),
            Verdict::Deny(_) => None,
        };
        if let (Some(hooks), Some(permission)) = (&self.setup.hooks, permission) {
            hooks.permit(&self.tool, &self.arguments, permission).await?;
        }
        Ok((verdict, placement))
    }

    /// Returns the variables to add to a command's.
    pub(super) async fn hooks_before(&self, is_command: bool) -> Result<Vec<(String, String)>, Outcome> {
        let Some(hooks) = self.setup.hooks.as_ref().filter(|_| self.subagent.is_none()) else { return Ok(Vec::new()) };
        hooks.before(&self.tool, &self.arguments).await?;
        if is_command { hooks.shell_env().await } else { Ok(Vec::new()) }
    }

    pub(super) async fn hooks_after(&self, outcome: &mut Outcome) {
        if let Some(hooks) = &self.setup.hooks {
            hooks.after(&self.tool, &self.arguments, outcome, self.setup.tool_set.toolbox.environment().limits()).await;
        }
    }

    pub(super) fn add_instructions(&self, outcome: &mut Outcome, readable: &ReadFilter) {
        for DirInstructions { files, text, seen } in &self.instructions {
            let mut told = lock(&self.setup.told);
            if outcome.status == Status::Completed
                && !told.contains(seen)
                && files.iter().all(|file| (readable.allows)(file))
            {
                told.push(seen.clone());
                outcome.seen.push(seen.clone());
                outcome.output += text;
                outcome.has_instructions = true;
            }
        }
    }
}
