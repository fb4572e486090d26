//! The start of every HTTP client: reqwest cannot build one until TLS has its cryptography.

mod pinned;

use std::sync::Arc;

use reqwest::{Client, ClientBuilder, redirect};
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;

use pinned::PinningVerifier;

/// It follows no redirect, which could take a key elsewhere.
pub fn client_builder() -> ClientBuilder {
    // An error only says that it is installed already.
    let _ = cryptography().install_default();
    let builder = Client::builder()
        .user_agent(concat!("tidecode/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none());
    match std::env::var_os("SSL_CERT_FILE").filter(|file| !file.is_empty()) {
        Some(file) => builder.tls_backend_preconfigured(pinning_config(file.into())),
        None => builder,
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with only a C compiler")]
fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn pinning_config(file: std::path::PathBuf) -> ClientConfig {
    let cryptography = Arc::new(cryptography());
    let verifier = PinningVerifier::new(file, Arc::clone(&cryptography));
    let mut config = ClientConfig::builder_with_provider(cryptography)
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config
}
