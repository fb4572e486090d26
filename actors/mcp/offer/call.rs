//! `call_tool`. The turn machine turns each call of it into a call of the tool that it names, so only those that are
//! wrong get here.

use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_core::permission::Permission;
use tidecode_core::tool::{CALL_TOOL, Class, Dispatch, Spec, invalid, is_mcp_name};
use tidecode_exec::OutputLimits;
use tidecode_tools::{Context, Prepared, Tool};

use super::find::ADDED_LATER;
use super::{MCP_FIND, OfferedServer};
use crate::mcp::arguments::with_schema;

pub struct CallTool {
    spec: Spec,
    servers: Arc<[OfferedServer]>,
    limits: OutputLimits,
}

impl CallTool {
    pub fn without_servers(limits: OutputLimits) -> Self {
        Self::new(Arc::default(), limits)
    }

    pub(super) fn new(servers: Arc<[OfferedServer]>, limits: OutputLimits) -> Self {
        // A string, because some hosts refuse an object without `properties`, or hold the model to an empty one.
        let arguments = json!({ "type": "string", "description": "A JSON object" });
        let properties = json!({ "name": { "type": "string" }, "arguments": arguments });
        let spec = Spec {
            name: CALL_TOOL.to_owned(),
            aliases: &[],
            description: "Call an MCP tool, or one that a note added.".to_owned(),
            permission: Permission::Mcp,
            label: None,
            parameters: json!({ "type": "object", "properties": properties, "required": ["name"] }),
            // Nothing is respelled, so the call goes back to the model with its own bytes.
            accepts: None,
            renamed: Vec::new(),
        };
        Self { spec, servers, limits }
    }
}

impl Tool for CallTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::ReadOnly
    }

    fn prepare(&self, given: Value, _: &Context) -> Result<Prepared, String> {
        let name = Dispatch::tool_in(&given).ok_or_else(|| invalid("`name` must be a tool's full name"))?;
        if !is_mcp_name(name) && self.servers.iter().flat_map(|it| &it.tools).all(|tool| tool.own_name() != name) {
            let cause = Dispatch::arguments_in(&given).err();
            let unknown = || format!("`{name}` cannot be called this way. If it is in your list, call it directly.");
            return Err(format!("Not run: {}", cause.unwrap_or_else(unknown)));
        }
        let mut tools = self.servers.iter().flat_map(|server| &server.tools);
        // A short name is not enough to run it: the tool that was meant may be another server's, and denied.
        let meant = tools.find(|tool| tool.spec().name.eq_ignore_ascii_case(name) || tool.own_name() == name);
        let spec = meant.ok_or_else(|| unknown_tool(name))?.spec();
        let cause = Dispatch::arguments_in(&given).err();
        let cause = cause.unwrap_or_else(|| format!("`name` must be a full name, such as {}.", spec.name));
        Err(with_schema(&format!("Not run: {cause}"), spec, self.limits))
    }
}

pub fn unknown_tool(name: &str) -> String {
    format!("There is no MCP tool `{name}`. Search for one with {MCP_FIND}. {ADDED_LATER}")
}
