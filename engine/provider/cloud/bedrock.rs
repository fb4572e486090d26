//! Amazon Bedrock. Its `runtime` host serves inference profiles and versioned ids, and its `mantle` host the others.

use reqwest::Url;
use reqwest::header::HeaderValue;
use tidecode_core::session::Failure;

use super::{Account, CloudOption, https};
use crate::{Endpoint, Platform, Protocol, Provider};

const DEFAULT_REGION: &str = "us-east-1";
const REGION: CloudOption =
    CloudOption { name: "region", read: |options| &options.region, variables: &["AWS_REGION", "AWS_DEFAULT_REGION"] };
/// AWS's own chain reads `AWS_PROFILE`, after the variables that hold a key.
const PROFILE: CloudOption = CloudOption { name: "profile", read: |options| &options.profile, variables: &[] };
/// What an inference profile's id starts with.
const GEOGRAPHIES: [&str; 9] = ["apac.", "au.", "ca.", "eu.", "global.", "in.", "jp.", "us.", "us-gov."];

pub(super) fn default_base(provider: &Provider) -> Result<Url, Failure> {
    runtime(&REGION.label(provider, REGION.value(provider).unwrap_or_else(|| DEFAULT_REGION.into()))?)
}

fn runtime(region: &str) -> Result<Url, Failure> {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    https(&format!("bedrock-runtime.{region}.{domain}"))
}

pub(super) async fn route(provider: &Provider<'_>, model: &str, endpoint: &mut Endpoint) -> Result<Account, Failure> {
    let profile = PROFILE.value(provider);
    let region = REGION.value(provider);
    #[cfg(feature = "clouds")]
    let region = match region {
        None => super::identity::profile_region(profile.as_deref()).await,
        region => region,
    };
    let region = REGION.label(provider, region.unwrap_or_else(|| DEFAULT_REGION.into()))?;

    let is_mantle =
        !GEOGRAPHIES.iter().any(|start| model.starts_with(start)) && !model.contains(':') && !model.ends_with("-v1");
    if provider.configured_base().is_none() {
        endpoint.base = if is_mantle { https(&format!("bedrock-mantle.{region}.api.aws"))? } else { runtime(&region)? };
    }
    // An application's inference profile does not say whose model it is.
    let is_claude = model.contains("anthropic.") || model.contains(":application-inference-profile/");
    let is_gpt = model.contains("openai.") && !model.contains("gpt-oss");
    if is_claude && !is_mantle {
        let betas = endpoint.headers.remove("anthropic-beta");
        let betas = betas.iter().filter_map(|betas| betas.to_str().ok()).flat_map(|betas| betas.split(','));
        endpoint.platform = Platform::BedrockInvoke { betas: betas.map(|beta| beta.trim().to_owned()).collect() };
        endpoint.protocol = Protocol::Messages;
    } else if is_claude {
        endpoint.headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        endpoint.base = endpoint.url("anthropic/v1");
        endpoint.protocol = Protocol::Messages;
    } else {
        // Mantle has a route of its own for open-weight models.
        let is_open = is_mantle && !is_gpt && !model.starts_with("xai.");
        endpoint.base = endpoint.url(if is_open { "v1" } else { "openai/v1" });
        endpoint.protocol = if is_gpt { Protocol::Responses } else { Protocol::Chat };
    }
    Ok(Account::Aws { profile, region, service: if is_mantle { "bedrock-mantle" } else { "bedrock" } })
}
