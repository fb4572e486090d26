//! Keys in the database, encrypted with `TIDECODE_SECRET_KEY`, so that every node has them and no backup shows them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use secrecy::{ExposeSecret, SecretString};
use tidecode_store::{self as store, Database, settings};

use crate::KeyError;
use crate::key_lock::KeyLock;

const PREFIX: &str = "key:";

pub struct Vault {
    database: Arc<Database>,
    cipher: Option<LessSafeKey>,
}

impl From<store::Error> for KeyError {
    fn from(error: store::Error) -> Self {
        Self::Storage(error.to_string())
    }
}

impl Vault {
    pub fn new(database: Arc<Database>, secret: Option<&SecretString>) -> Self {
        let derive = |secret: &SecretString| {
            let material = Salt::new(HKDF_SHA256, b"tidecode").extract(secret.expose_secret().as_bytes());
            LessSafeKey::new(material.expand(&[b"stored keys"], &CHACHA20_POLY1305).expect("one key is short").into())
        };
        Self { database, cipher: secret.map(derive) }
    }

    pub(crate) fn names(&self) -> Result<Vec<String>, KeyError> {
        let names = self.database.with(|connection| settings::names(connection, PREFIX))?;
        Ok(names.iter().filter_map(|name| Some(name.strip_prefix(PREFIX)?.to_owned())).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<SecretString>, KeyError> {
        let stored = self.database.with(|connection| settings::get(connection, &format!("{PREFIX}{name}")))?;
        let open = |stored: String| {
            self.open(name, &stored).ok_or_else(|| {
                KeyError::Storage(format!(
                    "the stored key {name} cannot be decrypted: give every node the TIDECODE_SECRET_KEY that it was \
                     stored with, or store the key again"
                ))
            })
        };
        stored.map(open).transpose()
    }

    fn open(&self, name: &str, stored: &str) -> Option<SecretString> {
        let mut bytes = BASE64_STANDARD.decode(stored).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let key = self.cipher.as_ref()?.open_in_place(nonce, Aad::from(name), sealed).ok()?;
        Some(str::from_utf8(key).ok()?.into())
    }

    /// The name is authenticated as associated data, so that no row can be swapped for another provider's.
    pub(crate) fn set(&self, name: &str, key: &str) -> Result<(), KeyError> {
        let cipher = self.cipher.as_ref().ok_or_else(|| {
            KeyError::Invalid(
                "this server stores no keys, because TIDECODE_SECRET_KEY is not set: set it on every node, or put \
                 the key in the nodes' environment"
                    .into(),
            )
        })?;
        let mut nonce = [0; NONCE_LEN];
        let mut sealed = key.as_bytes().to_vec();
        getrandom::fill(&mut nonce).expect("the operating system gives random numbers");
        cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut sealed)
            .expect("a key is short");
        let stored = BASE64_STANDARD.encode([&nonce[..], &sealed].concat());
        Ok(self.database.with(|connection| settings::put(connection, &format!("{PREFIX}{name}"), &stored))?)
    }

    pub(crate) fn lock(&self, name: &str) -> Result<KeyLock, KeyError> {
        KeyLock::in_database(&self.database, name)
    }

    /// Returns whether there was one.
    pub(crate) fn remove(&self, name: &str) -> Result<bool, KeyError> {
        let name = format!("{PREFIX}{name}");
        Ok(self.database.with(|connection| {
            let was_stored = settings::get(connection, &name)?.is_some();
            settings::delete(connection, &name).map(|()| was_stored)
        })?)
    }
}
