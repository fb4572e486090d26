//! Microsoft Entra: a service principal or a workload identity that variables name, else the Azure CLI's login, else
//! the machine's managed identity.

use std::ffi::OsStr;
use std::io;
use std::process::{Output, Stdio};
use std::sync::Arc;

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::headers::Headers;
use azure_core::http::{AsyncRawResponse, ClientOptions, HttpClient, Request, Transport};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertionCredentialOptions, ClientSecretCredential,
    ClientSecretCredentialOptions, Executor, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use bytes::Bytes;
use reqwest::{Method, Url};
use secrecy::SecretString;
use tidecode_sys::now;
use tidecode_sys::process::ProcessCommand;

use super::{ANSWER_BYTES_MAX, CloudCredential, Issued, issuer_client};
use crate::authorizer::SignedHeaders;
use crate::cloud::variable;
use crate::{TokenError, read_some, root_cause};

const METADATA_HOST: &str = "169.254.169.254";
/// Moves the metadata service, as in Microsoft's SDKs for other languages.
const METADATA_VARIABLE: &str = "AZURE_POD_IDENTITY_AUTHORITY_HOST";

pub(super) async fn look_up(scope: &str) -> Result<Issued, TokenError> {
    let found = find(scope).await.map_err(TokenError::Refused)?;
    let token = SecretString::from(found.token.secret());
    Ok(Issued {
        credential: CloudCredential::Headers(SignedHeaders::bearer(token.clone())?.headers),
        token,
        issued_at: now(),
        expires_at: u64::try_from(found.expires_on.unix_timestamp()).unwrap_or_default() * 1000,
    })
}

async fn find(scope: &str) -> Result<AccessToken, String> {
    let client_options =
        ClientOptions { transport: Some(Transport::new(Arc::new(ReqwestTransport))), ..Default::default() };
    let tenant_id = variable("AZURE_TENANT_ID");
    let client_id = variable("AZURE_CLIENT_ID");
    if let (Some(tenant), Some(client), Some(secret)) = (&tenant_id, &client_id, variable("AZURE_CLIENT_SECRET")) {
        let options = ClientSecretCredentialOptions { client_options };
        return token(ClientSecretCredential::new(tenant, client.clone(), secret.into(), Some(options)), scope).await;
    }
    if variable("AZURE_FEDERATED_TOKEN_FILE").is_some() {
        let credential_options = ClientAssertionCredentialOptions { client_options };
        let options = WorkloadIdentityCredentialOptions { credential_options, ..Default::default() };
        return token(WorkloadIdentityCredential::new(Some(options)), scope).await;
    }
    let options = AzureCliCredentialOptions { tenant_id, executor: Some(Arc::new(WithoutSecrets)), subscription: None };
    let of_cli = match token(AzureCliCredential::new(Some(options)), scope).await {
        Ok(token) => return Ok(token),
        Err(cause) => cause,
    };
    let user_assigned_id = client_id.map(UserAssignedId::ClientId);
    let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
    let managed = token(ManagedIdentityCredential::new(Some(options)), scope).await;
    managed.map_err(|cause| format!("{}. {cause}", of_cli.trim_end_matches('.')))
}

async fn token(credential: azure_core::Result<Arc<impl TokenCredential>>, scope: &str) -> Result<AccessToken, String> {
    let found = async { credential?.get_token(&[scope], None).await }.await;
    // The later lines are links to the crate's manual.
    found.map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
}

/// Runs the Azure CLI as any other child is run: without the variables that hold secrets.
#[derive(Debug)]
struct WithoutSecrets;

#[async_trait]
impl Executor for WithoutSecrets {
    async fn run(&self, program: &OsStr, args: &[&OsStr]) -> io::Result<Output> {
        let env = ProcessCommand::new([program], "/".into(), &[]).env;
        let mut command = tokio::process::Command::new(program);
        command.args(args).env_clear().envs(env).stdin(Stdio::null()).kill_on_drop(true).output().await
    }
}

/// Sends the crate's requests as all others are sent: with the same TLS, certificates and proxy.
#[derive(Debug)]
struct ReqwestTransport;

#[async_trait]
impl HttpClient for ReqwestTransport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut url = request.url().clone();
        let is_metadata = url.host_str() == Some(METADATA_HOST);
        if let Some(moved) = variable(METADATA_VARIABLE).filter(|_| is_metadata) {
            url = Url::parse(&moved)?.join(&format!("{}?{}", url.path(), url.query().unwrap_or_default()))?;
        }
        let method = if request.method() == azure_core::http::Method::Post { Method::POST } else { Method::GET };
        let mut sent = issuer_client(&url).request(method, url).body(Bytes::from(request.body()));
        for (name, value) in request.headers().iter() {
            sent = sent.header(name.as_str(), value.as_str());
        }
        let response = sent.send().await.map_err(|error| {
            // The crate would try for over a minute to reach a metadata service that is not there.
            let kind = if is_metadata { ErrorKind::Credential } else { ErrorKind::Io };
            azure_core::Error::with_message(kind, root_cause(error))
        })?;
        let status = response.status().as_u16().into();
        Ok(AsyncRawResponse::from_bytes(status, Headers::new(), read_some(response, ANSWER_BYTES_MAX).await))
    }
}
