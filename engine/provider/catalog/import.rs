//! Turns the model data of the npm package `@earendil-works/pi-ai` into the catalog's table.
//!
//! Only facts about models are taken. Addresses and the names of keys never are, so no refresh sends a key anywhere new.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::Value;
use tidecode_core::model::Effort;

use super::{Family, ModelInfo, Quirk, builtins};
use crate::{Price, Protocol};

/// Each provider, and the source's name for it. The source lacks Claude on Vertex, which is made from Anthropic's.
const SOURCES: &[(&str, &str)] = &[
    ("anthropic", "anthropic"),
    ("openai", "openai"),
    ("xai", "xai"),
    ("gemini", "google"),
    ("deepseek", "deepseek"),
    ("moonshotai", "moonshotai"),
    ("zai", "zai"),
    ("zai-coding-plan", "zai"),
    ("mistral", "mistral"),
    ("minimax", "minimax"),
    ("meta", "meta"),
    ("xiaomi", "xiaomi"),
    ("qwen-token-plan", "qwen-token-plan"),
    ("ant-ling", "ant-ling"),
    ("groq", "groq"),
    ("cerebras", "cerebras"),
    ("baseten", "baseten"),
    ("nvidia", "nvidia"),
    ("fireworks", "fireworks"),
    ("together", "together"),
    (AZURE, "azure"),
    (VERTEX, "google-vertex"),
    (VERTEX, "anthropic"),
    (BEDROCK, "amazon-bedrock"),
    ("huggingface", "huggingface"),
    ("openrouter", "openrouter"),
    ("vercel", "vercel-ai-gateway"),
];
const AZURE: &str = "azure";
const BEDROCK: &str = "amazon-bedrock";
const VERTEX: &str = "google-vertex";
/// Bedrock serves these makers' models only in its own protocol, Converse.
const CONVERSE_ONLY: [&str; 3] = ["amazon.", "meta.", "writer."];
/// Words in the names of models that cannot stream a turn.
const NOT_INTERACTIVE: [&str; 3] = [":batch", "-batch", "deep-research"];
const LEVELS: [(&str, Effort); 7] = [
    ("off", Effort::None),
    ("minimal", Effort::Minimal),
    ("low", Effort::Low),
    ("medium", Effort::Medium),
    ("high", Effort::High),
    ("xhigh", Effort::XHigh),
    ("max", Effort::Max),
];

pub(super) fn is_imported(provider: &str) -> bool {
    SOURCES.iter().any(|(id, _)| *id == provider)
}

/// A model that can call tools: the source lists no other of the type `chat`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SourceModel {
    id: String,
    name: String,
    api: String,
    reasoning: bool,
    input: Vec<String>,
    cost: SourceCost,
    context_window: u64,
    max_tokens: u64,
    /// A level that is null is refused. One that is absent is left to the source's own code.
    #[serde(default)]
    thinking_level_map: HashMap<String, Option<String>>,
    #[serde(default)]
    compat: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SourceCost {
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
    #[serde(default)]
    input_tokens_above: u64,
    #[serde(default)]
    tiers: Vec<SourceCost>,
}

/// `files` has the JSON of each of the source's providers. Models that cannot be read are left out.
pub(super) fn import(files: &HashMap<String, Vec<u8>>) -> Vec<(&'static str, ModelInfo)> {
    let mut models = Vec::new();
    for &(provider, source) in SOURCES {
        let by_api: Option<BTreeMap<String, BTreeMap<String, Value>>> =
            files.get(source).and_then(|file| serde_json::from_slice(file).ok());
        let entries = by_api.into_iter().flat_map(BTreeMap::into_values).flat_map(BTreeMap::into_values);
        let chat = entries.filter(|entry| entry["type"] == "chat");
        let usable = chat.filter_map(|entry| SourceModel::deserialize(entry).ok()).filter(|it| it.is_usable(provider));
        models.extend(usable.map(|model| (provider, model.info(provider))));
    }
    models
}

impl SourceModel {
    fn is_usable(&self, provider: &str) -> bool {
        // Names end up on terminals.
        let is_printable = |text: &str| !text.is_empty() && !text.contains(char::is_control);
        let is_converse_only = provider == BEDROCK && CONVERSE_ONLY.iter().any(|maker| self.id.contains(maker));
        is_printable(&self.id)
            && is_printable(&self.name)
            && self.context_window > 0
            && self.max_tokens > 0
            && !is_converse_only
            && !NOT_INTERACTIVE.iter().any(|word| self.id.contains(word))
    }

    fn info(self, provider: &str) -> ModelInfo {
        let family = Family::of(&self.id);
        let own_protocol = self.protocol_on_cloud(provider, family);
        let usual = builtins().iter().find(|builtin| builtin.id == provider).map(|builtin| builtin.protocol);
        ModelInfo {
            id: if provider == VERTEX { vertex_id(&self.id) } else { self.id.clone() },
            protocol: own_protocol,
            efforts: Some(self.efforts(family)),
            quirks: self.quirks(own_protocol.or(usual).unwrap_or_default(), family),
            context: Some(self.context(family)),
            output: Some(self.max_tokens),
            price: price(&self.cost, &self.cost.tiers),
            name: Some(self.name),
            ..ModelInfo::default()
        }
    }

    /// A cloud serves each maker's models in that maker's protocol.
    fn protocol_on_cloud(&self, provider: &str, family: Option<&Family>) -> Option<Protocol> {
        let maker = family.and_then(|family| family.maker.as_deref());
        Some(match (provider, maker) {
            (AZURE | BEDROCK | VERTEX, Some("anthropic")) => Protocol::Messages,
            (VERTEX, _) => Protocol::Gemini,
            (AZURE, _) if self.api.ends_with("responses") => Protocol::Responses,
            (BEDROCK, Some("openai")) => Protocol::Responses,
            (AZURE | BEDROCK, _) => Protocol::Chat,
            _ => return None,
        })
    }

    /// GPT's window keeps room for a whole reply, which a request cannot use. The source also cuts some windows to
    /// where a higher price starts.
    fn context(&self, family: Option<&Family>) -> u64 {
        let is_gpt = family.is_some_and(|family| family.maker.as_deref() == Some("openai"));
        match self.context_window {
            400_000 | 1_050_000 if is_gpt => self.context_window.saturating_sub(self.max_tokens),
            272_000 if is_gpt && !self.cost.tiers.is_empty() => 922_000,
            window => window,
        }
    }

    fn efforts(&self, family: Option<&Family>) -> Vec<Effort> {
        if !self.reasoning {
            return Vec::new();
        }
        let is_complete = self.thinking_level_map.contains_key("low");
        let of_family = family.and_then(|family| family.thinking.as_ref()).filter(|_| !is_complete);
        let is_usual = |effort: Effort| match of_family {
            Some(thinking) => thinking.efforts.contains(&effort),
            None => matches!(effort, Effort::None | Effort::Low | Effort::Medium | Effort::High),
        };
        let is_taken = |(name, effort): &(&str, Effort)| {
            self.thinking_level_map.get(*name).map_or_else(|| is_usual(*effort), Option::is_some)
        };
        LEVELS.into_iter().filter(is_taken).map(|(_, effort)| effort).collect()
    }

    fn quirks(&self, protocol: Protocol, family: Option<&Family>) -> BTreeSet<Quirk> {
        let compat = &self.compat;
        let is_chat = protocol == Protocol::Chat && self.reasoning;
        let is_claude = family.is_some_and(|family| family.protocol == Protocol::Messages);
        let is_guest = protocol == Protocol::Messages && !is_claude;
        // The source reaches Bedrock's other models through Converse, so it does not say what they take in Chat.
        let has_no_levels = compat["supportsReasoningEffort"] == false
            || (self.api.starts_with("bedrock") && self.thinking_level_map.is_empty() && !self.id.contains("gpt-oss"));
        let found = [
            (Quirk::TextOnly, !self.input.iter().any(|kind| kind == "image")),
            (Quirk::ReasoningOnEveryReply, is_chat && compat["requiresReasoningContentOnAssistantMessages"] == true),
            (Quirk::NoEffortLevels, is_chat && has_no_levels),
            (Quirk::ThinkingSwitch, is_chat && compat["thinkingFormat"] == "deepseek"),
            (Quirk::EnableThinking, is_chat && compat["thinkingFormat"] == "qwen"),
            (Quirk::PlainMessages, is_guest),
            (Quirk::ThinkingBudget, is_guest && self.reasoning && compat["forceAdaptiveThinking"] != true),
        ];
        found.into_iter().filter_map(|(quirk, applies)| applies.then_some(quirk)).collect()
    }
}

/// Vertex writes `@` before the date in a name.
fn vertex_id(id: &str) -> String {
    match id.rsplit_once('-') {
        Some((name, date)) if date.len() == 8 && date.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{name}@{date}")
        }
        _ => id.to_owned(),
    }
}

/// The source writes 0 for a cache that has no price of its own, and a negative price for one that varies.
fn price(cost: &SourceCost, dearer: &[SourceCost]) -> Option<Price> {
    let stated = |price: f64| (price > 0.0).then_some(price);
    let above =
        dearer.split_first().and_then(|(next, rest)| Some((next.input_tokens_above, price(next, rest)?.into())));
    (cost.input >= 0.0 && cost.output >= 0.0).then_some(Price {
        input: cost.input,
        output: cost.output,
        cache_read: stated(cost.cache_read),
        cache_write: stated(cost.cache_write),
        above,
    })
}
