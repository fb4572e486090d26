//! Trusts a server whose own certificate is in `SSL_CERT_FILE`, as curl does.
//!
//! rustls takes that file's certificates only as authorities. It refuses one that `openssl req -x509` made for a
//! server, because such a certificate calls itself an authority, and often has its name only in the subject.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;
use webpki::{EndEntityCert, KeyUsage};

/// The object identifier of a common name, 2.5.4.3, in DER.
const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

/// Reads no file before its first handshake, so a client that speaks only plain HTTP costs nothing.
#[derive(Debug)]
pub(crate) struct PinningVerifier {
    file: PathBuf,
    cryptography: Arc<CryptoProvider>,
    system: OnceLock<Verifier>,
}

impl PinningVerifier {
    pub fn new(file: PathBuf, cryptography: Arc<CryptoProvider>) -> Self {
        Self { file, cryptography, system: OnceLock::new() }
    }

    /// A failure is not kept: reading the certificates may work later.
    fn system(&self) -> Result<&Verifier, Error> {
        if let Some(system) = self.system.get() {
            return Ok(system);
        }
        let system = Verifier::new(Arc::clone(&self.cryptography))?;
        Ok(self.system.get_or_init(|| system))
    }

    fn is_pinned(&self, certificate: &CertificateDer) -> bool {
        let mut pinned = CertificateDer::pem_file_iter(&self.file).into_iter().flatten().map_while(Result::ok);
        pinned.any(|pinned| pinned == *certificate)
    }

    /// The pin stands in for a chain to an authority. The dates and the name still count.
    fn verify_pinned(
        &self,
        certificate: &CertificateDer,
        name: &ServerName,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let certificate = EndEntityCert::try_from(certificate).map_err(|_| CertificateError::BadEncoding)?;
        let algorithms = self.cryptography.signature_verification_algorithms.all;
        // webpki checks the dates before it can come to either of the two errors that are passed over.
        match certificate.verify_for_usage(algorithms, &[], &[], now, KeyUsage::server_auth(), None, None) {
            Ok(_) | Err(webpki::Error::CaUsedAsEndEntity | webpki::Error::UnknownIssuer) => {}
            Err(webpki::Error::CertExpired { time, not_after }) => {
                return Err(CertificateError::ExpiredContext { time, not_after });
            }
            Err(other) => return Err(CertificateError::Other(rustls::OtherError(Arc::new(other)))),
        }
        let mut presented = match certificate.verify_is_valid_for_subject_name(name) {
            Ok(()) => return Ok(()),
            Err(webpki::Error::CertNotValidForName(names)) => names.presented,
            Err(_) => return Err(CertificateError::NotValidForName),
        };
        // The subject counts only in a certificate that has no alternative names (RFC 6125, 6.4.4).
        if presented.is_empty()
            && let Some(common) = common_name(certificate.subject())
        {
            if common.eq_ignore_ascii_case(&name.to_str()) {
                return Ok(());
            }
            presented.push(common.to_owned());
        }
        Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented })
    }
}

/// The last one, which is the most specific. It has at most 64 characters, so its length is one byte.
fn common_name(subject: &[u8]) -> Option<&str> {
    let at = subject.windows(COMMON_NAME.len()).rposition(|bytes| bytes == COMMON_NAME)?;
    let [_string_type, length, rest @ ..] = &subject[at + COMMON_NAME.len()..] else { return None };
    str::from_utf8(rest.get(..usize::from(*length))?).ok()
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.system().and_then(|system| system.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
            Err(_) if self.is_pinned(certificate) => {
                self.verify_pinned(certificate, name, now)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.cryptography.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.cryptography.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.cryptography.signature_verification_algorithms.supported_schemes()
    }
}
