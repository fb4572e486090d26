//! A server's tool, as the model sees and calls it.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::session::SessionId;
use tidecode_core::tool::{Class, Detail, Outcome, Spec, Status, add_note, invalid};
use tidecode_exec::{CallControl, OutputLimits};
use tidecode_tools::{Context, Job, Prepared, Tool};

use super::arguments;
use super::content::ContentParts;
use super::elicitation::Audience;
use super::listing::ToolListing;
use super::prompts::PromptEntry;
use super::request::ServerHandle;
use super::resources;

const MISFIT_MAX: OutputLimits = OutputLimits { lines: 6, bytes: 500 };
/// Instructions may be in every request, so a server gets only this much room.
const INSTRUCTIONS_MAX: OutputLimits = OutputLimits { lines: 200, bytes: 8 * 1024 };

pub struct ServerTools {
    pub server: ServerHandle,
    instructions: Option<String>,
    pub tools: Vec<McpTool>,
    pub prompts: Vec<PromptEntry>,
}

impl ServerTools {
    pub fn new(listing: ToolListing, server: ServerHandle) -> Self {
        let reader = listing.has_resources.then(|| resources::definition(&listing.tools));
        let own = listing.tools.into_iter().map(|tool| McpTool::new(tool, Purpose::Call, &server));
        let tools = own.chain(reader.map(|tool| McpTool::new(tool, Purpose::Resources, &server))).collect();
        let instructions = listing.instructions.filter(|text| !text.trim().is_empty());
        Self { server, instructions, tools, prompts: listing.prompts }
    }

    pub fn name(&self) -> &str {
        &self.server.launch.name
    }

    /// What the server says of its tools, under a heading. `limits` are those of a tool's result.
    pub fn instructions(&self, limits: OutputLimits) -> Option<String> {
        let limits = OutputLimits { bytes: INSTRUCTIONS_MAX.bytes.min(limits.bytes / 4), ..INSTRUCTIONS_MAX };
        let text = limits.clip(self.instructions.as_deref()?.trim());
        Some(format!("The MCP server {} says of its tools:\n{text}", self.name()))
    }
}

#[derive(Clone)]
pub struct McpTool(Arc<Inner>);

struct Inner {
    spec: Spec,
    /// The name that the server knows it by.
    own_name: String,
    output_schema: Option<Arc<Map<String, Value>>>,
    purpose: Purpose,
    server: ServerHandle,
}

enum Purpose {
    /// It is a tool of the server's own.
    Call,
    Resources,
}

impl McpTool {
    fn new(tool: rmcp::model::Tool, purpose: Purpose, server: &ServerHandle) -> Self {
        let description = tool.description.map(String::from).unwrap_or_default();
        let spec = Spec::foreign(
            Permission::Mcp,
            [&server.launch.name, &tool.name],
            description,
            Arc::unwrap_or_clone(tool.input_schema),
        );
        let output_schema = tool.output_schema;
        Self(Arc::new(Inner { spec, own_name: tool.name.into(), output_schema, purpose, server: server.clone() }))
    }

    pub fn spec(&self) -> &Spec {
        &self.0.spec
    }

    pub fn own_name(&self) -> &str {
        &self.0.own_name
    }

    pub fn declared(&self, limits: OutputLimits) -> Arc<dyn Tool> {
        Arc::new(Offered { tool: Arc::clone(&self.0), limits, checks_arguments: false })
    }

    pub fn on_demand(&self, limits: OutputLimits) -> Arc<dyn Tool> {
        Arc::new(Offered { tool: Arc::clone(&self.0), limits, checks_arguments: true })
    }
}

struct Offered {
    tool: Arc<Inner>,
    limits: OutputLimits,
    /// For a tool on demand, whose schema the model may only have guessed.
    checks_arguments: bool,
}

impl Tool for Offered {
    fn spec(&self) -> &Spec {
        &self.tool.spec
    }

    /// A server's claim that a tool is read-only is only a hint.
    fn class(&self) -> Class {
        Class::Effect
    }

    fn prepare(&self, arguments: Value, context: &Context) -> Result<Prepared, String> {
        if self.checks_arguments {
            let refusal = |cause| arguments::with_schema(&invalid(cause), self.spec(), self.limits);
            arguments::check(&self.spec().parameters, &arguments).map_err(refusal)?;
        }
        let tool = Arc::clone(&self.tool);
        let limits = self.limits;
        let session = context.session.clone();
        let name = &self.tool.spec.name;
        let object = tool.spec.original_arguments(&arguments)?;
        let given = arguments.clone();
        let job = Job::future(async move |control| {
            let outcome = tool.run(session, object, limits, control).await;
            tool.explain_failure(outcome, given, limits).await
        });
        Ok(Prepared { intent: Intent::of_use(name, Permission::Mcp, name.clone(), arguments), job })
    }
}

impl Inner {
    async fn run(
        &self,
        session: SessionId,
        arguments: Map<String, Value>,
        limits: OutputLimits,
        control: CallControl,
    ) -> Outcome {
        let cancel = control.cancel.clone();
        let mut audience = Audience::of(session, control);
        let mut outcome = match cancel.run_until_cancelled(self.call(arguments, limits, &mut audience)).await {
            Some(result) => result.unwrap_or_else(|cause| Outcome::failed(limits.clip(&cause))),
            None => Outcome::stopped(Detail::Interrupted, "[interrupted]"),
        };
        if let Some(reason) = audience.unanswered {
            add_note(&mut outcome.output, format_args!("the server's question to the user got no answer: {reason}"));
        }
        Outcome { title: format!("{}: {}", self.server.launch.name, self.own_name), ..outcome }
    }

    /// Adds the schema to a failure that the arguments may have caused, since the model may never have seen it.
    async fn explain_failure(self: Arc<Self>, mut outcome: Outcome, given: Value, limits: OutputLimits) -> Outcome {
        if outcome.status != Status::Failed || outcome.detail.is_some() {
            return outcome;
        }
        let explain = move || {
            let misfit = misfit(self.spec.parameters.as_object()?, &given)?;
            Some(arguments::with_schema(&format!("the arguments do not fit: {misfit}"), &self.spec, limits))
        };
        if let Ok(Some(note)) = tokio::task::spawn_blocking(explain).await {
            add_note(&mut outcome.output, note);
        }
        outcome
    }

    async fn call(
        &self,
        arguments: Map<String, Value>,
        limits: OutputLimits,
        audience: &mut Audience,
    ) -> Result<Outcome, String> {
        if let Purpose::Resources = self.purpose {
            return resources::call(&self.server, arguments, limits, audience).await;
        }
        let params = json!({ "name": self.own_name, "arguments": arguments });
        let mut result = self.server.request("tools/call", params, audience).await?;
        if !["content", "structuredContent", "isError"].iter().any(|key| result.get(key).is_some()) {
            return Err(format!("MCP server {}: its answer is not a tool's result", self.server.launch.name));
        }
        let mut outcome = outcome(&result, limits);
        let structured = result["structuredContent"].take();
        if let Some(schema) = self.output_schema.clone()
            && outcome.status == Status::Completed
            && !structured.is_null()
            && let Ok(Some(misfit)) = tokio::task::spawn_blocking(move || misfit(&schema, &structured)).await
        {
            add_note(&mut outcome.output, format_args!("the data does not fit the tool's outputSchema: {misfit}"));
        }
        Ok(outcome)
    }
}

/// How the data breaks the schema. A schema that cannot be compiled says nothing.
fn misfit(schema: &Map<String, Value>, data: &Value) -> Option<String> {
    const ADDRESS: &str = "urn:tidecode:schema";
    let mut compiler = boon::Compiler::new();
    // With no scheme registered, a `$ref` can open no file.
    compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
    compiler.add_resource(ADDRESS, schema.clone().into()).ok()?;
    let mut schemas = boon::Schemas::new();
    let index = compiler.compile(ADDRESS, &mut schemas).ok()?;
    let causes = schemas.validate(data, index).err()?.causes;
    Some(MISFIT_MAX.clip(&causes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")))
}

/// Whether the texts already say all that the structured content does, as servers are advised to have them do.
fn is_repeated(structured: &Value, texts: &[String]) -> bool {
    let says = |value: &Value, text: &String| value == text || text.parse().is_ok_and(|json: Value| json == *value);
    // Python's SDK wraps a value that is no object in `result`, and gives each item of a list a text of its own.
    let bare = structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("result"));
    let is_itemised = |items: &Vec<Value>| {
        !items.is_empty() && items.len() == texts.len() && items.iter().zip(texts).all(|(item, text)| says(item, text))
    };
    texts.iter().any(|text| says(structured, text) || bare.is_some_and(|bare| says(bare, text)))
        || bare.and_then(Value::as_array).is_some_and(is_itemised)
}

fn outcome(result: &Value, limits: OutputLimits) -> Outcome {
    let mut parts = ContentParts::default();
    for block in result["content"].as_array().into_iter().flatten() {
        parts.add_block(block);
    }
    let ContentParts { mut texts, images } = parts;
    let structured = result.get("structuredContent").filter(|value| !value.is_null() && !is_repeated(value, &texts));
    texts.extend(structured.map(Value::to_string));
    let output = if texts.is_empty() { "[no output]".into() } else { texts.join("\n") };
    let status = if result["isError"] == true { Status::Failed } else { Status::Completed };
    Outcome { status, images, ..limits.outcome(output) }
}
