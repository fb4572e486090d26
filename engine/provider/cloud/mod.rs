//! The clouds that host other makers' models. Each model there has an address and a protocol of its own.
//!
//! Listing providers reads only config and variables. A cloud's own files, programs and metadata service are asked
//! from [`CloudAccess::route`] on, once one of its models is chosen.

mod azure;
mod bedrock;
mod event_stream;
#[cfg(feature = "clouds")]
mod identity;
mod vertex;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use reqwest::Url;
use tidecode_config::ProviderOptions;
use tidecode_core::session::Failure;
use tidecode_sys::sync::lock;

use crate::authorizer::{Authorizer, CredentialSource};
use crate::{Endpoint, Model, Provider, setup_failure};
pub use event_stream::as_server_sent_events;

/// A header with one of these in its name is taken for a credential, so that no other is looked for.
const CREDENTIAL_WORDS: [&str; 3] = ["authorization", "key", "token"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Bedrock,
    Vertex,
    Azure,
}

/// Whose credentials sign a request that has no key.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Account {
    Aws { profile: Option<String>, region: String, service: &'static str },
    Google,
    Entra { scope: &'static str },
}

impl Cloud {
    /// By its package under any id, or else by its id. With another package, it is an endpoint like any other.
    pub(crate) fn of(id: &str, package: Option<&str>) -> Option<Self> {
        match (package, id) {
            (Some("@ai-sdk/amazon-bedrock"), _) | (None, "amazon-bedrock") => Some(Self::Bedrock),
            (Some("@ai-sdk/google-vertex" | "@ai-sdk/google-vertex/anthropic"), _) | (None, "google-vertex") => {
                Some(Self::Vertex)
            }
            (Some("@ai-sdk/azure"), _) | (None, "azure") => Some(Self::Azure),
            _ => None,
        }
    }

    /// Its id in the catalog.
    pub(crate) fn id(self) -> &'static str {
        match self {
            Self::Bedrock => "amazon-bedrock",
            Self::Vertex => "google-vertex",
            Self::Azure => "azure",
        }
    }

    /// Where it is, when config gives no address.
    pub(crate) fn default_base(self, provider: &Provider) -> Result<Url, Failure> {
        match self {
            Self::Bedrock => bedrock::default_base(provider),
            Self::Vertex => vertex::default_base(provider),
            Self::Azure => azure::default_base(provider),
        }
    }

    pub(crate) fn key_header(self, key: &str) -> (&'static str, String) {
        match self {
            Self::Bedrock => ("authorization", format!("Bearer {key}")),
            Self::Vertex => ("x-goog-api-key", key.to_owned()),
            Self::Azure => ("api-key", key.to_owned()),
        }
    }

    /// How its users get credentials other than a key.
    fn advice(self) -> &'static str {
        match self {
            Self::Bedrock => {
                "On tidecode's machine, run `aws sso login` or `aws configure`, with --profile if the config names \
                 one, or name a profile in AWS_PROFILE; the account needs access to the model in that region"
            }
            Self::Vertex => {
                "On tidecode's machine, run `gcloud auth application-default login`, or name a file in \
                 GOOGLE_APPLICATION_CREDENTIALS; the account needs the role Vertex AI User"
            }
            Self::Azure => {
                "On tidecode's machine, run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and \
                 AZURE_CLIENT_SECRET; the account needs the role Cognitive Services OpenAI User"
            }
        }
    }
}

/// The cloud credentials of a process, which its sessions share. It starts empty.
#[derive(Default)]
pub struct CloudAccess(Mutex<HashMap<Account, Arc<dyn CredentialSource>>>);

impl CloudAccess {
    /// Gives a cloud's model its own address, protocol and credentials. Any other model stays as it is.
    pub async fn route(&self, provider: Provider<'_>, mut model: Model) -> Result<Model, Failure> {
        let Some(cloud) = provider.cloud() else { return Ok(model) };
        let endpoint = &mut model.endpoint;
        let name = &model.key.model;
        let facts = provider.facts(name, &[]);
        let account = match cloud {
            Cloud::Bedrock => bedrock::route(&provider, name, endpoint).await?,
            Cloud::Vertex => vertex::route(&provider, name, endpoint).await?,
            Cloud::Azure => azure::route(facts.protocol, endpoint),
        };
        // How to ask for reasoning depends on the protocol, which is known only now.
        model.thinking = provider.thinking_in(endpoint.protocol, &facts);
        if has_key(endpoint) {
            return Ok(model);
        }
        let mut sources = lock(&self.0);
        let source = sources.get(&account).cloned().or_else(|| credentials_of(&account)).ok_or_else(|| {
            setup_failure(format!(
                "{} has no key, and this build of tidecode cannot use the cloud's own credentials. Use a release \
                 archive, or build with `--features clouds`. Or use a key. {}",
                provider.id, endpoint.key_advice
            ))
        })?;
        sources.insert(account, Arc::clone(&source));
        endpoint.authorizer = Some(Authorizer::new(source));
        endpoint.key_advice = format!("{}. Or use a key. {}", cloud.advice(), endpoint.key_advice);
        drop(sources);
        Ok(model)
    }
}

#[cfg(feature = "clouds")]
fn credentials_of(account: &Account) -> Option<Arc<dyn CredentialSource>> {
    Some(Arc::new(identity::CloudIdentity::new(account.clone())))
}

#[cfg(not(feature = "clouds"))]
fn credentials_of(_: &Account) -> Option<Arc<dyn CredentialSource>> {
    None
}

fn has_key(endpoint: &Endpoint) -> bool {
    endpoint.headers.keys().any(|name| CREDENTIAL_WORDS.iter().any(|word| name.as_str().contains(word)))
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// An option that the first of some variables stands in for.
struct CloudOption {
    name: &'static str,
    read: fn(&ProviderOptions) -> &Option<String>,
    variables: &'static [&'static str],
}

impl CloudOption {
    fn value(&self, provider: &Provider) -> Option<String> {
        let configured = provider.options().and_then(|options| (self.read)(options).clone());
        configured.filter(|value| !value.is_empty()).or_else(|| self.variables.iter().copied().find_map(variable))
    }

    /// For a value that becomes part of a host's name, where any other character could send a credential elsewhere.
    fn label(&self, provider: &Provider, value: String) -> Result<String, Failure> {
        if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Ok(value);
        }
        let name = self.name;
        let id = provider.id;
        Err(setup_failure(format!(
            "{id}'s {name} may have only letters, digits and hyphens: {}",
            self.advice(provider)
        )))
    }

    fn advice(&self, provider: &Provider) -> String {
        format!("set provider.{}.options.{} in the config, or {}", provider.id, self.name, self.variables[0])
    }
}

fn https(host: &str) -> Result<Url, Failure> {
    Url::parse(&format!("https://{host}")).map_err(|_| setup_failure(format!("{host} is not the name of a host")))
}
