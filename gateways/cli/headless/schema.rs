//! `--output-schema`: what the model is told, and whether its answer fits.

use std::error::Error;
use std::path::Path;

use anyhow::Result;
use boon::{Compiler, SchemaIndex, Schemas, UrlLoader};
use serde_json::Value;
use serde_json::value::RawValue;
use tidecode_core::tool;
use tidecode_sys::advice;

use crate::cli::BadUsage;

/// How often the model is asked to mend an answer that does not fit.
pub const REPAIRS_MAX: u32 = 2;
const COMPLAINT_CHARS_MAX: usize = 2000;

pub struct Schema {
    /// Joins the system prompt.
    pub instruction: String,
    schemas: Schemas,
    root: SchemaIndex,
}

fn read(path: &Path) -> Result<Value, Box<dyn Error>> {
    let text = super::input::text(&std::fs::read(path).map_err(|error| advice::on_path(&error))?);
    Ok(serde_json::from_str(&text).map_err(|error| format!("{error}; the file must hold a JSON Schema"))?)
}

/// Loads a `$ref` from a local file, decoded like the schema itself.
struct Files;

impl UrlLoader for Files {
    fn load(&self, url: &str) -> Result<Value, Box<dyn Error>> {
        let path =
            Some(url::Url::parse(url)?).filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
        read(&path.ok_or("a `$ref` may only name a file")?)
    }
}

impl Schema {
    pub fn load(path: &Path) -> Result<Self> {
        let compile = || -> Result<Self, Box<dyn Error>> {
            let source = read(path)?;
            let instruction = format!(
                "When the work is done, your last message must be one JSON value and nothing else. \
                 It must fit this JSON Schema:\n{source}"
            );
            let mut compiler = Compiler::new();
            let mut schemas = Schemas::new();
            compiler.enable_format_assertions();
            compiler.use_loader(Box::new(Files));
            // A `$ref` to another file starts from the schema's directory.
            let location = std::path::absolute(path)?.with_file_name("output-schema").to_string_lossy().into_owned();
            compiler.add_resource(&location, source)?;
            let root = compiler.compile(&location, &mut schemas)?;
            Ok(Self { instruction, schemas, root })
        };
        compile().map_err(|error| BadUsage::error(format!("--output-schema {}: {error:#}", path.display())))
    }

    /// The answer as one line of JSON, or what is wrong with it.
    pub fn check(&self, answer: &str) -> Result<Box<RawValue>, String> {
        let json = tool::unfenced(answer.trim());
        let value = serde_json::from_str(json).map_err(|error| format!("it is not JSON ({error})"))?;
        if let Err(error) = self.schemas.validate(&value, self.root) {
            let faults: Vec<_> = error.causes.iter().map(|cause| format!("{cause:#}")).collect();
            return Err(faults.join("; ").chars().take(COMPLAINT_CHARS_MAX).collect());
        }
        RawValue::from_string(compact(json)).map_err(|error| error.to_string())
    }
}

/// Valid JSON without its spaces. Writing the parsed value instead would round long numbers.
fn compact(json: &str) -> String {
    let mut quoted = false;
    let mut escaped = false;
    let kept = json.chars().filter(|&c| {
        quoted ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        quoted || !c.is_whitespace()
    });
    kept.collect()
}
