//! The ways in which a model or its host departs from the plain protocol.

use serde::{Deserialize, Serialize};

/// `quirks.json` gives these to families and hosts, and `models.tsv` to single models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quirk {
    /// It takes no images.
    TextOnly,
    /// A call's id has exactly nine letters or digits.
    ShortCallIds,
    /// It was trained on the `*** Begin Patch` form, and gets `apply_patch` in place of `edit` and `write`.
    BeginPatch,
    /// Responses and Gemini: a tool's images go inside its result, not in a message after it.
    ImagesInResults,
    /// It caches a prompt only up to a `cache_control` marker, as Claude does.
    CacheMarkers,
    /// The header that keeps a session on one replica is `x-session-id`.
    SessionIdHeader,
    /// That header is `x-affinity`.
    AffinityHeader,

    /// Chat: every earlier reply carries its reasoning, even if that is empty.
    ReasoningOnEveryReply,
    /// Chat: the field `reasoning_content` is refused.
    NoReasoningContent,
    /// Chat: reasoning goes back as `thinking` parts of the content.
    ThinkingChunks,
    /// Chat: no message of the user's may follow a tool's result.
    AlternatingTurns,
    /// Chat: the output limit is called `max_completion_tokens`.
    MaxCompletionTokens,
    /// Chat: a request with no output limit is cut off after a few thousand tokens.
    SmallDefaultOutput,
    /// Chat: `stream_options` is refused. The token counts come anyway.
    NoStreamOptions,
    /// Chat: `reasoning_effort` is not taken.
    NoEffortLevels,
    /// Chat: OpenRouter's `reasoning` object holds the effort.
    ReasoningObject,
    /// Chat: `reasoning.enabled` turns reasoning on or off.
    ReasoningSwitch,
    /// Chat: `thinking.type` turns reasoning on or off.
    ThinkingSwitch,
    /// Chat: `enable_thinking` turns reasoning on or off.
    EnableThinking,
    /// Chat: earlier reasoning is dropped unless `thinking.clear_thinking` is false.
    PreservedThinking,
    /// Chat: a call's arguments stream only with `tool_stream`.
    ToolStream,
    /// Chat: `prompt_cache_key` is taken.
    CacheKey,

    /// Messages: a call's arguments stream only with `eager_input_streaming`.
    EagerToolInput,
    /// Messages: another maker's endpoint, which may refuse `display` and the top-level `cache_control`.
    PlainMessages,
    /// Messages: reasoning takes a number of tokens, not a level.
    ThinkingBudget,

    /// Responses: a tool may take free text in place of JSON.
    CustomTools,
    /// Responses: the account may not ask for summaries of reasoning.
    NoReasoningSummary,
    /// Responses: `prompt_cache_key` is refused.
    NoCacheKey,
}

impl Quirk {
    pub(crate) fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    /// Those that turn reasoning on without naming a level.
    pub(crate) const SWITCHES: [Self; 4] =
        [Self::ReasoningObject, Self::ReasoningSwitch, Self::ThinkingSwitch, Self::EnableThinking];
}
