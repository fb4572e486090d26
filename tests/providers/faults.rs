//! What each provider's way of saying no comes to.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tidecode_core::session::{Failure, FailureKind};
use tidecode_provider::{Fault, Protocol, RequestBody};

use super::{KEY, model};

fn answer(status: u16, headers: &[(&'static str, &str)], body: &Value) -> Fault {
    let headers: HeaderMap =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    Fault::answered(status, &headers, body.to_string().as_bytes())
}

fn failure(fault: &Fault, has_images: bool) -> Failure {
    fault.failure(&model(Protocol::Chat, "m"), &RequestBody { has_images, ..RequestBody::default() })
}

#[track_caller]
fn check(status: u16, error: Value, kind: FailureKind, retry: bool) {
    let fault = answer(status, &[], &json!({"error": error}));
    assert_eq!((failure(&fault, false).kind, fault.retry), (kind, retry), "{status} {error}");
}

#[test]
fn what_a_wait_can_cure_is_retried_and_nothing_else() {
    for status in [408, 500, 502, 503, 504, 529] {
        check(status, json!("busy"), FailureKind::Transient, true);
    }
    check(
        429,
        json!({"type": "rate_limit_error", "message": "Reduce the prompt length"}),
        FailureKind::RateLimited,
        true,
    );
    let quota = |id| json!({"message": "You exceeded your current quota, please check your plan and billing details", "details": [{"quotaId": id}]});
    check(429, quota("GenerateRequestsPerMinutePerProjectPerModel"), FailureKind::RateLimited, true);
    check(429, quota("GenerateRequestsPerDayPerProjectPerModel"), FailureKind::RateLimited, false);
    check(429, json!({"code": "insufficient_quota"}), FailureKind::RateLimited, false);
    check(429, json!({"message": "Your quota resets in 3 days"}), FailureKind::RateLimited, false);
    check(429, json!({"resets_in_seconds": 400_000}), FailureKind::RateLimited, false);
    check(400, json!({"message": "Your credit balance is too low"}), FailureKind::RateLimited, false);
    check(401, json!("no"), FailureKind::Auth, false);
    check(400, json!({"message": "API key not valid. Please pass a valid API key."}), FailureKind::Auth, false);
    check(404, json!({"code": "model_not_found"}), FailureKind::Setup, false);
    check(400, json!({"message": "Unknown parameter"}), FailureKind::Provider, false);
}

#[test]
fn the_provider_s_wait_is_kept_unless_it_is_days() {
    let wait =
        |headers, body| Some(answer(429, headers, &body)).filter(|fault| fault.retry).map(|fault| fault.retry_after);
    assert_eq!(wait(&[("retry-after", "2")], json!({})), Some(Some(Duration::from_secs(2))));
    assert_eq!(
        wait(&[("retry-after", "2"), ("retry-after-ms", "1500")], json!({})),
        Some(Some(Duration::from_millis(1500)))
    );
    assert_eq!(wait(&[], json!({"error": {"details": [{"retryDelay": "34s"}]}})), Some(Some(Duration::from_secs(34))));
    assert_eq!(wait(&[("retry-after", "-1")], json!({})), Some(None));
    assert_eq!(wait(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], json!({})), Some(None));
    assert_eq!(wait(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")], json!({})), None);
    assert_eq!(wait(&[("x-should-retry", "false")], json!({})), None);
    let days = failure(&answer(429, &[("retry-after", "259200")], &json!({"error": "Limit reached"})), false);
    assert_eq!(
        days.message,
        "acme answered 429 and takes no request for 3 days: Limit reached. Check the account's credit and limits, or choose another model"
    );
}

#[test]
fn the_delay_doubles_to_thirty_seconds_give_or_take_a_quarter() {
    let delays =
        |jitter| [1, 2, 3, 4, 5].map(|n| Fault::broken("").delay(n, Duration::from_secs(2), jitter).as_secs_f64());
    assert_eq!((delays(0), delays(u32::MAX)), ([1.5, 3.0, 6.0, 12.0, 22.5], [2.5, 5.0, 10.0, 20.0, 37.5]));
}

#[test]
fn overflow_is_recognised_in_every_wording() {
    let wordings = [
        "request (6031 tokens) exceeds the available context size (4096 tokens), try increasing it",
        "Context size has been exceeded.",
        "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192",
        "Trying to keep the first 5000 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens",
        "prompt too long; exceeded max context length by 200 tokens",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "Your input exceeds the context window of this model.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
    ];
    for status in [400, 500] {
        for message in wordings {
            check(status, json!({"message": message}), FailureKind::Overflow, false);
            check(status, json!(message), FailureKind::Overflow, false);
        }
        check(status, json!({"type": "exceed_context_size_error", "message": "no"}), FailureKind::Overflow, false);
    }
}

#[test]
fn an_image_is_blamed_only_if_one_was_sent() {
    let refusals = [
        (400, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum"),
        (400, "Could not process image"),
        (404, "No endpoints found that support image input"),
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
        (413, "Request Entity Too Large"),
    ];
    for (status, message) in refusals {
        let fault = answer(status, &[], &json!({"error": {"message": message}}));
        assert_eq!((failure(&fault, true).kind, fault.retry), (FailureKind::BadImage, false), "{message}");
        assert_ne!(failure(&fault, false).kind, FailureKind::BadImage);
    }
}

#[test]
fn a_failure_holds_no_key_and_no_control_character() {
    let fault = answer(401, &[], &json!({"error": {"message": format!("Bad key\u{1b}[2J\n{KEY}.")}}));
    let expected = "acme answered 401: Bad key [2J [hidden]. Replace the stored key with \
        `tidecode provider set-key acme` in a terminal on the machine that runs tidecode";
    assert_eq!(failure(&fault, false).message, expected);
    assert!(!format!("{:?}", model(Protocol::Chat, "m")).contains(KEY));
}

#[test]
fn more_hosts_words_for_a_long_request_and_a_spent_quota() {
    for message in [
        "Range of input length should be [1, 129024]",
        "Prompt exceeds max length",
        "Input length 140000 exceeds the maximum allowed input length of 131040 tokens",
        "prompt token count of 140000 exceeds the limit of 128000",
    ] {
        check(400, json!({"message": message}), FailureKind::Overflow, false);
    }
    check(429, json!({"code": "1308", "message": "Usage limit reached for 5 hour"}), FailureKind::RateLimited, false);
    let unverified =
        json!({"error": {"message": "Your organization must be verified to generate reasoning summaries."}});
    assert!(failure(&answer(400, &[], &unverified), false).message.contains("quirks.no_reasoning_summary"));
}
