//! The requests of whole sessions, compiled as TypeScript against the types of each maker's own SDK.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::strict_hosts::{busy_model, eventful_session};
use crate::support::ScriptedModel;

/// A type of `tests/sdk-types/requests.ts`, a model, and an effort.
const CASES: &[(&str, &str, Option<&str>)] = &[
    ("Messages", "anthropic/claude-opus-5-6", None),
    ("Messages", "anthropic/claude-opus-5-6", Some("xhigh")),
    ("Messages", "anthropic/claude-haiku-5-5", Some("none")),
    ("Messages", "anthropic/claude-haiku-4-5", None),
    ("Messages", "minimax/MiniMax-M4", Some("max")),
    ("Responses", "openai/gpt-6.2-sol", None),
    ("Responses", "openai/gpt-5.6-sol", Some("max")),
    ("Responses", "openai/gpt-4.1", None),
    ("Responses", "xai/grok-4.7", Some("max")),
    ("Gemini", "gemini/gemini-4-argon", None),
    ("Gemini", "gemini/gemini-4-neon", Some("max")),
    ("Gemini", "gemini/gemini-2.5-flash", Some("low")),
    ("Chat", "openai_compatible/any", Some("high")),
    ("Mistral", "mistral/mistral-medium-latest", None),
    ("Groq", "groq/qwen/qwen3.8-27b", None),
    ("Cerebras", "cerebras/gpt-oss-120b", Some("high")),
    ("Together", "together/moonshotai/Kimi-K3", None),
];

#[test]
#[ignore = "needs Node and npm"]
fn requests_have_the_types_that_the_makers_declare() {
    let mut source = String::from("import type * as Request from \"../requests.js\";\n");
    for (case, (kind, key, effort)) in CASES.iter().enumerate() {
        // The scripted model reasons in Chat Completions, as OpenAI's own models do not.
        let like_openai = json!({"quirks": {"no_reasoning_content": true, "max_completion_tokens": true}});
        let config = json!({"effort": effort, "provider": {"openai_compatible": like_openai}});
        let requests = eventful_session(key, &ScriptedModel::new(busy_model()), config);
        for request in &requests {
            let name = format!("request_{case}_{}", request.index);
            writeln!(source, "// {key}\nexport const {name}: Request.{kind} = {};", request.json()).unwrap();
        }
        // The compiler must find a wrong field at the top, and one deep inside.
        let body = requests[1].json().to_string();
        let wrong =
            [body.replacen('{', "{\"surplus\":1,", 1), body.replacen("\"role\":", "\"surplus\":1,\"role\":", 1)];
        for (place, body) in wrong.iter().enumerate() {
            writeln!(source, "// @ts-expect-error\nexport const wrong_{case}_{place}: Request.{kind} = {body};")
                .unwrap();
        }
    }
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sdk-types");
    std::fs::create_dir_all(directory.join("generated")).unwrap();
    std::fs::write(directory.join("generated/sent.ts"), source).unwrap();
    let output = Command::new(directory.join("check")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
}
