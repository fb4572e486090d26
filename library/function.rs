//! A tool made of a function.

use std::pin::Pin;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidecode_core::permission::{Intent, Need, Permission};
use tidecode_core::tool::{
    Class, Label, Outcome, Parameters, Preview, Spec, ToolKind, foreign_name, is_valid_name, parse_arguments,
};
use tidecode_tools::{Context, Job, Prepared, Tool};

/// Rules know the embedding program as a plugin of this name.
const OWNER: &str = "host";
/// Leaves room for the prefix in `plugin__host__NAME`.
const NAME_BYTES_MAX: usize = 48;

type ToolFuture = Pin<Box<dyn Future<Output = Result<Outcome, String>> + Send>>;

/// A tool of your own. Its schema is derived from its argument type, whose doc comments the model reads.
///
/// A call needs approval, is refused in plan mode, and never runs twice. The rule
/// `"plugin": { "host__NAME": "allow" }` lets it run without asking.
pub struct FunctionTool {
    spec: Spec,
    class: Class,
    parse: Box<dyn Fn(Value) -> Result<ToolFuture, String> + Send + Sync>,
}

impl FunctionTool {
    /// The model gets what `function` returns, or its error. An abort drops the future, which must not block.
    ///
    /// # Panics
    ///
    /// Unless `name` is 1 to 48 ASCII letters, digits, `_` and `-`. Providers refuse other names.
    pub fn new<A, F>(name: &str, description: &str, function: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<String, String>> + Send + 'static,
    {
        assert!(is_valid_name(name) && name.len() <= NAME_BYTES_MAX, "`{name}` cannot name a tool");
        let function = Arc::new(function);
        let parse = move |arguments| -> Result<ToolFuture, String> {
            let arguments = parse_arguments(arguments)?;
            let function = Arc::clone(&function);
            // The function is called only when this is polled, which is after the approval.
            Ok(Box::pin(async move { function(arguments).await.map(Outcome::completed) }))
        };
        let spec =
            Spec::new(name, description, Parameters::of::<A>(), Permission::Plugin, label(ToolKind::Execute, name));
        Self { spec, class: Class::Effect, parse: Box::new(parse) }
    }

    /// For a function that changes nothing. It needs no approval, works in plan mode, and runs beside other reads.
    pub fn read_only(mut self) -> Self {
        self.class = Class::ReadOnly;
        self.spec.label = Some(label(ToolKind::Other, &self.spec.name));
        self
    }
}

fn label(kind: ToolKind, name: &str) -> Label {
    let name = || name.to_owned().into();
    Label { kind, title: name(), verb: name(), past: name(), subject: "".into() }
}

impl Tool for FunctionTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        self.class
    }

    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let name = &self.spec.name;
        let job = Job::until_cancelled(name.clone(), (self.parse)(arguments.clone())?);
        let pattern = foreign_name([Permission::Plugin.name(), OWNER, name]);
        let need = match self.class {
            Class::ReadOnly => Need::NoDeny { permission: Permission::Plugin, pattern },
            Class::Effect | Class::Delegate | Class::Wait => Need::Use { permission: Permission::Plugin, pattern },
        };
        let intent = Intent { tool: name.clone(), needs: vec![need], preview: Preview::Arguments { arguments } };
        Ok(Prepared { intent, job })
    }
}
