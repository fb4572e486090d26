//! Turns a call of `call_tool` into a call of the tool that it names, before anything records or shows it.
//!
//! That name is among the arguments, which come at the reply's end. So from such a call on, the reply's events are
//! held back, and keep their order.

use std::collections::HashMap;

use super::Tick;
use crate::model::StreamEvent;
use crate::tool::{CALL_TOOL, Dispatch, Spec, is_mcp_name};

pub(super) fn starts_dispatch(event: &StreamEvent) -> bool {
    matches!(event, StreamEvent::CallStarted { name, .. } if name == CALL_TOOL)
}

impl Tick<'_> {
    /// Records the events that were held back.
    pub(super) fn release_held(&mut self, held: Vec<StreamEvent>) {
        let mut next_index = self.state.step().map_or(0, |step| step.calls().count());
        let added = self.work.turn_config.as_ref().map_or(&[][..], |turn_config| &turn_config.added_tools);
        let mut dispatches = dispatches(&held, next_index, added);
        for mut event in held {
            let mut written = None;
            match &mut event {
                StreamEvent::CallStarted { name, .. } => {
                    if let Some(dispatch) = dispatches.get(&next_index) {
                        name.clone_from(&dispatch.tool);
                    }
                    next_index += 1;
                }
                StreamEvent::CallReady { index, arguments, .. } => {
                    if let Some(dispatch) = dispatches.remove(index) {
                        *arguments = dispatch.arguments;
                        written = Some(dispatch.written);
                    }
                }
                _ => {}
            }
            self.reply_event(event, written);
        }
    }

    /// An MCP tool's name in its own letter case. The stream cannot correct one that stands among the arguments.
    pub(super) fn own_spelling(&self, name: String) -> String {
        let tools = self.work.turn_config.as_ref().map(|turn_config| &turn_config.tools);
        let Some(tools) = tools.filter(|tools| is_mcp_name(&name) && !tools.contains_key(&name)) else { return name };
        tools.keys().filter(|known| known.eq_ignore_ascii_case(&name)).min().cloned().unwrap_or(name)
    }
}

/// Each by its index among the reply's calls. The first call in `held` has `first_index`.
fn dispatches(held: &[StreamEvent], first_index: usize, added: &[Spec]) -> HashMap<usize, Dispatch> {
    let starts = held.iter().filter(|event| matches!(event, StreamEvent::CallStarted { .. }));
    let are_dispatches: Vec<bool> = starts.map(starts_dispatch).collect();
    let parse = |event: &StreamEvent| match event {
        StreamEvent::CallReady { index, arguments, .. } if *are_dispatches.get(index.checked_sub(first_index)?)? => {
            Some((*index, Dispatch::parse(arguments, added)?))
        }
        _ => None,
    };
    held.iter().filter_map(parse).collect()
}
