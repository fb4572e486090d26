//! Azure OpenAI, where a model's name is that of its deployment.

use reqwest::Url;
use tidecode_core::session::Failure;

use super::{Account, CloudOption, https, variable};
use crate::{Endpoint, Protocol, Provider, setup_failure};

const RESOURCE: CloudOption = CloudOption {
    name: "resourceName",
    read: |options| &options.resource_name,
    variables: &["AZURE_RESOURCE_NAME", "AZURE_OPENAI_RESOURCE_NAME"],
};
const ADDRESS_VARIABLE: &str = "AZURE_OPENAI_ENDPOINT";

pub(super) fn default_base(provider: &Provider) -> Result<Url, Failure> {
    if let Some(resource) = RESOURCE.value(provider) {
        return https(&format!("{}.openai.azure.com", RESOURCE.label(provider, resource)?));
    }
    let Some(address) = variable(ADDRESS_VARIABLE) else {
        return Err(setup_failure(format!("{} has no resource: {}", provider.id, RESOURCE.advice(provider))));
    };
    let url = Url::parse(&address).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| setup_failure(format!("{ADDRESS_VARIABLE} is not a URL that starts with https://")))
}

pub(super) fn route(in_table: Option<Protocol>, endpoint: &mut Endpoint) -> Account {
    let whole = endpoint.base.path().trim_end_matches('/').to_owned();
    // Azure's portal shows an address with the request's own path at its end.
    let before_chat = whole.strip_suffix("/chat/completions");
    let path = before_chat.or(whole.strip_suffix("/responses")).unwrap_or(&whole);
    endpoint.base.set_path(path);
    // One deployment's own address is of the older API, which has only Chat Completions there.
    let is_deployment = path.contains("/deployments/");
    if is_deployment || before_chat.is_some() || in_table == Some(Protocol::Chat) {
        endpoint.protocol = Protocol::Chat;
    }
    if whole.is_empty() {
        endpoint.base = endpoint.url("openai/v1");
    } else if path.ends_with("/openai") && endpoint.base.query().is_none() {
        endpoint.base = endpoint.url("v1");
    }
    let host = endpoint.base.host_str().unwrap_or_default();
    let scope = if host.ends_with(".azure.us") {
        "https://cognitiveservices.azure.us/.default"
    } else if host.ends_with(".azure.cn") {
        "https://cognitiveservices.azure.cn/.default"
    } else if is_deployment {
        "https://cognitiveservices.azure.com/.default"
    } else {
        "https://ai.azure.com/.default"
    };
    Account::Entra { scope }
}
