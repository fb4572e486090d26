//! How a host that speaks a maker's protocol departs from it: in a request's address and fields, or in its reply.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde_json::{Value, json};

use crate::Model;

/// What the makers' SDKs escape of a model's name in a path.
const SEGMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':').remove(b'@');
const NOT_ON_A_PLAN: [&str; 5] =
    ["max_output_tokens", "temperature", "top_p", "prompt_cache_retention", "prompt_cache_options"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Platform {
    /// The protocol as it is, and a list of models.
    #[default]
    Standard,
    /// The protocol as it is, but no list of the models that can be called.
    Cloud,
    /// Claude through Bedrock's `InvokeModelWithResponseStream`, which takes beta features in the body.
    BedrockInvoke { betas: Vec<String> },
    /// Claude through Vertex's `streamRawPredict`.
    VertexClaude,
    /// Responses, paid by a ChatGPT plan.
    ChatGptPlan,
}

impl Platform {
    /// The request's address, where that is not the protocol's own.
    pub(crate) fn url(&self, model: &Model) -> Option<Url> {
        let name = utf8_percent_encode(&model.key.model, SEGMENT);
        match self {
            Self::BedrockInvoke { .. } => {
                Some(model.endpoint.url(&format!("model/{name}/invoke-with-response-stream")))
            }
            Self::VertexClaude => Some(model.endpoint.url(&format!("models/{name}:streamRawPredict"))),
            Self::Standard | Self::Cloud | Self::ChatGptPlan => None,
        }
    }

    /// Changes a request that has no conversation yet. Its last field stays last, and null ones are left out later.
    pub(crate) fn adapt(&self, request: &mut Value) {
        let Value::Object(fields) = request else { return };
        let unwanted: &[&str] = match self {
            Self::Standard | Self::Cloud => &[],
            Self::BedrockInvoke { betas } => {
                fields.shift_insert(0, "anthropic_version".into(), json!("bedrock-2023-05-31"));
                fields.shift_insert(1, "anthropic_beta".into(), json!((!betas.is_empty()).then_some(betas)));
                &["model", "stream"]
            }
            Self::VertexClaude => {
                fields.shift_insert(0, "anthropic_version".into(), json!("vertex-2023-10-16"));
                &["model"]
            }
            Self::ChatGptPlan => {
                let items = fields.get_mut("input").and_then(Value::as_array_mut).into_iter().flatten();
                for item in items.filter(|item| item["role"] == "system") {
                    item["role"] = json!("developer");
                }
                &NOT_ON_A_PLAN
            }
        };
        for name in unwanted {
            fields.shift_remove(*name);
        }
    }
}
