//! What real hosts refuse, so that a scripted model can stand in for one.
//!
//! The rules are written from the hosts' side, and share nothing with the catalog that they check.

use serde_json::Value;

use super::request::items;
use super::{Reply, Request, ScriptedModel};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    Anthropic,
    OpenAi,
    Gemini,
    DeepSeek,
    Mistral,
    Together,
}

type Check = Result<(), String>;

impl StandIn {
    /// A server that answers with `script` only what this host would take.
    pub fn serve(self, mut script: impl FnMut(&Request) -> Reply + Send + 'static) -> ScriptedModel {
        ScriptedModel::new(move |request| self.objection(request.json()).unwrap_or_else(|| script(request)))
    }

    /// What the host sends in place of a reply to this request, if anything.
    pub fn objection(self, body: &Value) -> Option<Reply> {
        let checked = match self {
            Self::Anthropic => anthropic(body),
            Self::OpenAi => openai(body),
            Self::Gemini => gemini(body),
            Self::DeepSeek => chat(body).and_then(|()| deepseek(body)),
            Self::Mistral => chat(body).and_then(|()| mistral(body)),
            // It takes the request, and stops after 2,048 tokens, which a model can spend on reasoning alone.
            Self::Together if body["max_tokens"].is_null() => {
                return Some(Reply::reasoning("First,").usage(100, 2048).finish_length());
            }
            Self::Together => chat(body),
        };
        checked.err().map(|message| Reply::error(400, &message))
    }
}

fn require(holds: bool, message: impl Into<String>) -> Check {
    if holds { Ok(()) } else { Err(message.into()) }
}

fn of_type<'a>(list: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    items(list).iter().filter(move |item| item["type"] == kind)
}

fn with_role<'a>(body: &'a Value, role: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&body["messages"]).iter().filter(move |message| message["role"] == role)
}

fn chat_call_ids(body: &Value) -> impl Iterator<Item = &Value> {
    with_role(body, "assistant").flat_map(|message| items(&message["tool_calls"])).map(|call| &call["id"])
}

fn chat(body: &Value) -> Check {
    let answered = with_role(body, "tool").map(|result| &result["tool_call_id"]);
    require(chat_call_ids(body).eq(answered), "each tool call must be followed by a tool message with its id")
}

fn deepseek(body: &Value) -> Check {
    let is_off = body["thinking"]["type"] == "disabled";
    require(
        is_off || with_role(body, "assistant").all(|message| message["reasoning_content"].is_string()),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )
}

fn mistral(body: &Value) -> Check {
    for id in chat_call_ids(body).map(|id| id.as_str().unwrap_or_default()) {
        let is_valid = id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        require(is_valid, format!("Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."))?;
    }
    for field in ["stream_options", "max_completion_tokens"] {
        require(body[field].is_null(), format!("{field}: Extra inputs are not permitted"))?;
    }
    let has_extra = with_role(body, "assistant").any(|message| message.get("reasoning_content").is_some());
    require(!has_extra, "reasoning_content: Extra inputs are not permitted")?;
    let is_abrupt = |pair: &[Value]| pair[0]["role"] == "tool" && pair[1]["role"] == "user";
    require(!items(&body["messages"]).windows(2).any(is_abrupt), "Unexpected role 'user' after role 'tool'")
}

fn anthropic(body: &Value) -> Check {
    let limit = body["max_tokens"].as_u64().ok_or("max_tokens: Field required")?;
    let thinking = &body["thinking"];
    let is_within = thinking["budget_tokens"].as_u64().is_none_or(|budget| (1024..limit).contains(&budget));
    require(is_within, "`max_tokens` must be greater than `thinking.budget_tokens`")?;
    let thinks = thinking["type"] == "enabled" || thinking["type"] == "adaptive";
    require(!thinks || body["temperature"].is_null(), "`temperature` may only be set to 1 when thinking is enabled")?;
    let blocks = |kind| items(&body["messages"]).iter().flat_map(move |message| of_type(&message["content"], kind));
    let is_signed = |block: &Value| block["signature"].as_str().is_some_and(|signature| !signature.is_empty());
    require(blocks("thinking").all(is_signed), "thinking.signature: Field required")?;
    let is_plain = |id: &str| id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let ids = || blocks("tool_use").map(|call| &call["id"]);
    require(ids().all(|id| id.as_str().is_some_and(is_plain)), "tool_use.id: String should match pattern")?;
    let answered = blocks("tool_result").map(|result| &result["tool_use_id"]);
    require(ids().eq(answered), "`tool_use` ids were found without `tool_result` blocks immediately after")
}

fn openai(body: &Value) -> Check {
    if let Some(tools) = body.get("messages").and(body.get("tools")) {
        let reasons = body["reasoning_effort"] != "none" && !items(tools).is_empty();
        return require(!reasons, "Function tools with reasoning_effort are not supported. Please use /v1/responses");
    }
    let input = &body["input"];
    let is_stateless = of_type(input, "reasoning").all(|item| item["encrypted_content"].is_string());
    require(is_stateless, "Item not found. Items are not persisted when `store` is set to false.")?;
    for (call, output) in [("function_call", "function_call_output"), ("custom_tool_call", "custom_tool_call_output")] {
        let ids = |kind| of_type(input, kind).map(|item| &item["call_id"]);
        require(ids(call).eq(ids(output)), format!("No tool output found for {call}"))?;
    }
    Ok(())
}

fn gemini(body: &Value) -> Check {
    let first_calls = items(&body["contents"])
        .iter()
        .filter_map(|content| items(&content["parts"]).iter().find(|part| part.get("functionCall").is_some()));
    for part in first_calls {
        require(part["thoughtSignature"].is_string(), "Function call is missing a thought_signature")?;
    }
    let thinking = &body["generationConfig"]["thinkingConfig"];
    let has_both = !thinking["thinkingLevel"].is_null() && !thinking["thinkingBudget"].is_null();
    require(!has_both, "You can only set only one of thinking budget and thinking level.")
}
