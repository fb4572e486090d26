//! AWS's chain of credentials, and Signature Version 4.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::meta::region::ProvideRegion;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use reqwest::header::{HeaderMap, HeaderValue};
use ring::digest::{Context, SHA256};
use tidecode_core::session::Millis;
use tidecode_sys::now;

use super::{ANSWER_BYTES_MAX, CloudCredential, Issued, explain, issuer_client};
use crate::authorizer::UnsignedRequest;
use crate::{TokenError, read_some};

/// A key that never expires is read again this often, since a tool may have rewritten its file.
const FIXED_KEY_AGE_MAX_MS: Millis = 900_000;

/// The region in the profile's config. Never asks the metadata service.
pub async fn profile_region(profile: Option<&str>) -> Option<String> {
    let mut builder = ProfileFileRegionProvider::builder();
    if let Some(profile) = profile {
        builder = builder.profile_name(profile);
    }
    Some(builder.build().region().await?.to_string())
}

pub(super) async fn look_up(profile: Option<&str>, region: &str, service: &'static str) -> Result<Issued, TokenError> {
    let config = ProviderConfig::without_region()
        .with_region(Some(Region::new(region.to_owned())))
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_http_client(http_client_fn(|_, _| SharedHttpConnector::new(ReqwestConnector)));
    let found = match profile {
        // A profile that config names is the only one to use, whatever keys the environment has.
        Some(name) => {
            let provider = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(name).build();
            provider.provide_credentials().await
        }
        None => {
            let chain = DefaultCredentialsChain::builder().region(Region::new(region.to_owned())).configure(config);
            chain.build().await.provide_credentials().await
        }
    };
    let credentials = found.map_err(|error| match error {
        CredentialsError::CredentialsNotLoaded(_) if profile.is_none() => {
            TokenError::Refused("there are none in the environment, in ~/.aws, or from a role of this machine".into())
        }
        CredentialsError::ProviderTimedOut(_) => TokenError::Unavailable(explain(&error)),
        _ => TokenError::Refused(explain(&error)),
    })?;
    let issued_at = now();
    let expiry = credentials.expiry().and_then(|end| end.duration_since(UNIX_EPOCH).ok());
    Ok(Issued {
        token: credentials.session_token().unwrap_or(credentials.access_key_id()).into(),
        issued_at,
        expires_at: expiry.map_or(issued_at + FIXED_KEY_AGE_MAX_MS, |end| end.as_millis() as Millis),
        credential: CloudCredential::Aws(AwsSigner { credentials, region: region.to_owned(), service }),
    })
}

#[derive(Clone)]
pub(super) struct AwsSigner {
    credentials: Credentials,
    region: String,
    service: &'static str,
}

impl AwsSigner {
    pub fn sign(self, request: UnsignedRequest) -> Result<HeaderMap, TokenError> {
        self.headers(request).map_err(|error| TokenError::Refused(format!("cannot sign: {}", explain(&*error))))
    }

    fn headers(self, request: UnsignedRequest) -> Result<HeaderMap, BoxError> {
        let mut digest = Context::new(&SHA256);
        for piece in &request.body.pieces {
            digest.update(piece);
        }
        let body = SignableBody::Precomputed(hex::encode(digest.finish()));
        let headers = request.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let identity = self.credentials.into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.service)
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        let signed = sign(SignableRequest::new("POST", request.url.as_str(), headers, body)?, &parameters.into())?;
        let mut added = HeaderMap::new();
        for header in signed.into_parts().0.into_parts().0 {
            let mut value = HeaderValue::from_str(header.value())?;
            value.set_sensitive(true);
            added.insert(header.name(), value);
        }
        Ok(added)
    }
}

/// Sends the chain's requests as all others are sent: with the same TLS, certificates and proxy.
#[derive(Debug)]
struct ReqwestConnector;

impl HttpConnector for ReqwestConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::new(async { send(request).await.map_err(ConnectorError::io) })
    }
}

async fn send(request: HttpRequest) -> Result<HttpResponse, BoxError> {
    let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
    let request = reqwest::Request::try_from(request)?;
    let response = issuer_client(request.url()).execute(request).await.map_err(reqwest::Error::without_url)?;
    let mut answer = http::Response::new(SdkBody::empty());
    *answer.status_mut() = response.status();
    *answer.headers_mut() = response.headers().clone();
    *answer.body_mut() = read_some(response, ANSWER_BYTES_MAX).await.into();
    Ok(answer.try_into()?)
}
