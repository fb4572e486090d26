//! Stored keys, of model providers and of anything else. Every method blocks.
//!
//! A key goes to the OS keychain, or where there is none into `credentials.json`, which only its owner can read.
//! That file also says which keys the keychain has, so that nobody without one ever waits for the keychain.
//! Under the `self_host` profile a [`Vault`] stands in for both.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tidecode_core::key::KeyPlace;
use tidecode_sys::sync::lock;
use tidecode_sys::{env, fs};
use xxhash_rust::xxh3::xxh3_64;

use crate::Vault;
use crate::key_lock::KeyLock;

const FILE_BYTES_MAX: u64 = 16 << 20;
const SERVICE: &str = "tidecode";
const KEY_BYTES_MAX: usize = 8 << 10;

/// Gives one stored key, if there is one. It is called only when the key is needed, and blocks.
pub type KeyLookup = Arc<dyn Fn() -> Result<Option<SecretString>, String> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// What was given is no key.
    #[error("{0}")]
    Invalid(String),
    /// It was read, but cannot be used until it is replaced.
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Storage(String),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum KeySlot {
    /// The account in the keychain. Each key gets a new one, so that a cached key is never stale and two data
    /// directories never share one.
    Keychain(String),
    Key(String),
}

type Slots = BTreeMap<String, KeySlot>;

/// Names are `provider/ID`, or `web-search/ID` and the like.
pub struct KeyStore {
    path: PathBuf,
    vault: Option<Vault>,
    /// Stands in for the file and the keychain.
    mock: Option<Mutex<Slots>>,
    /// A cache of the keys read from the keychain, by account.
    fetched: Mutex<HashMap<String, SecretString>>,
}

impl KeyStore {
    /// Touches neither the file nor the keychain.
    pub fn new(data: &Path, vault: Option<Vault>) -> Self {
        let mocked = cfg!(debug_assertions) && env::var("KEYCHAIN_MOCK").is_some();
        let path = data.join("credentials.json");
        Self { path, vault, mock: mocked.then(Mutex::default), fetched: Mutex::default() }
    }

    /// Never asks the keychain.
    pub fn names(&self) -> Result<Vec<String>, KeyError> {
        self.vault.as_ref().map_or_else(|| Ok(self.read()?.into_keys().collect()), Vault::names)
    }

    pub fn get(&self, name: &str) -> Result<Option<SecretString>, KeyError> {
        if let Some(vault) = &self.vault {
            return vault.get(name);
        }
        self.read()?.get(name).map(|slot| self.open(name, slot)).transpose()
    }

    pub fn set(&self, name: &str, key: &SecretString) -> Result<KeyPlace, KeyError> {
        let key = key.expose_secret().trim_start_matches('\u{feff}').trim();
        if key.is_empty() {
            return Err(KeyError::Invalid("the key is empty".into()));
        }
        if key.len() > KEY_BYTES_MAX || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            let rule = format!("one word of at most {KEY_BYTES_MAX} ASCII characters");
            return Err(KeyError::Invalid(format!("that is not a key: give the key alone, as {rule}")));
        }
        self.put(name, key)
    }

    /// Stores any text, with no check that it looks like a key.
    pub(crate) fn put(&self, name: &str, key: &str) -> Result<KeyPlace, KeyError> {
        if let Some(vault) = &self.vault {
            return vault.set(name, key).map(|()| KeyPlace::Database);
        }
        let (slot, place) = match self.mock {
            Some(_) => (KeySlot::Key(key.to_owned()), KeyPlace::Memory),
            None => match keychain_store(name, key) {
                Ok(slot) => (slot, KeyPlace::Keychain),
                Err(_) => (KeySlot::Key(key.to_owned()), KeyPlace::File { path: self.path.clone() }),
            },
        };
        self.replace(name, Some(slot))?;
        Ok(place)
    }

    /// Waits until no other process or node holds this name's lock.
    pub(crate) fn lock(&self, name: &str) -> Result<KeyLock, KeyError> {
        match &self.vault {
            Some(vault) => vault.lock(name),
            None => KeyLock::on_file(&self.path.with_extension(format!("{:016x}.lock", xxh3_64(name.as_bytes())))),
        }
    }

    /// Returns whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool, KeyError> {
        if let Some(vault) = &self.vault {
            return vault.remove(name);
        }
        if let Some(KeySlot::Keychain(account)) = self.read()?.get(name) {
            keychain_delete(account).map_err(|error| keychain_error("remove", name, &error))?;
        }
        self.replace(name, None)
    }

    /// Writes a key to the keychain afresh, so that the entry belongs to this program. Its old place is
    /// cleared only once the new one holds it. Returns false for a key that stays in the file.
    pub fn rehome(&self, name: &str) -> Result<bool, KeyError> {
        let Some(slot) = self.read()?.remove(name).filter(|_| self.mock.is_none()) else { return Ok(false) };
        match (keychain_store(name, self.open(name, &slot)?.expose_secret()), slot) {
            (Ok(fresh), _) => self.replace(name, Some(fresh)).map(|_| true),
            (Err(_), KeySlot::Key(_)) => Ok(false),
            (Err(error), KeySlot::Keychain(_)) => Err(keychain_error("rewrite", name, &error)),
        }
    }

    fn open(&self, name: &str, slot: &KeySlot) -> Result<SecretString, KeyError> {
        let account = match slot {
            KeySlot::Key(key) => return Ok(key.as_str().into()),
            KeySlot::Keychain(account) => account,
        };
        // Held while the keychain asks the user, so that it asks once.
        let mut fetched = lock(&self.fetched);
        if !fetched.contains_key(account) {
            let key = keyring::Entry::new(SERVICE, account).and_then(|entry| entry.get_password());
            // Each refresh of a token makes a new account, and the earlier ones are gone.
            fetched.retain(|old, _| old.rsplit_once('#').is_none_or(|(owner, _)| owner != name));
            fetched.insert(account.clone(), key.map_err(|error| keychain_error("read", name, &error))?.into());
        }
        Ok(fetched[account].clone())
    }

    fn read(&self) -> Result<Slots, KeyError> {
        if let Some(mock) = &self.mock {
            return Ok(lock(mock).clone());
        }
        match self.path.canonicalize().and_then(|real| fs::load(&real, FILE_BYTES_MAX)) {
            // The parser's own message could quote a key.
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
                self.file_error(format!(
                    "line {} is damaged; repair the file, or delete it and store the keys again",
                    error.line()
                ))
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Slots::new()),
            Err(error) => Err(self.file_error(error)),
        }
    }

    /// Returns whether the name had a key.
    fn replace(&self, name: &str, slot: Option<KeySlot>) -> Result<bool, KeyError> {
        let change = |slots: &mut Slots| match slot {
            Some(slot) => slots.insert(name.to_owned(), slot),
            None => slots.remove(name),
        };
        if let Some(mock) = &self.mock {
            return Ok(change(&mut lock(mock)).is_some());
        }
        let guard = File::create(self.path.with_extension("lock")).and_then(|file| file.lock().map(|()| file));
        let _guard = guard.map_err(|error| self.file_error(error))?;
        let mut slots = self.read()?;
        let old = change(&mut slots);
        self.write(&slots).map_err(|error| self.file_error(error))?;
        if let Some(KeySlot::Keychain(account)) = &old
            && let Err(error) = keychain_delete(account)
        {
            tracing::warn!("{}", keychain_error("replace", name, &error));
        }
        Ok(old.is_some())
    }

    fn write(&self, slots: &Slots) -> io::Result<()> {
        // A temporary file has mode 0600 from the start.
        let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(&serde_json::to_vec_pretty(slots)?)?;
        file.as_file().sync_all()?;
        file.persist(&self.path)?;
        Ok(())
    }

    fn file_error(&self, cause: impl std::fmt::Display) -> KeyError {
        KeyError::Storage(format!("{}: {cause}", self.path.display()))
    }
}

fn keychain_store(name: &str, key: &str) -> keyring::Result<KeySlot> {
    let account = format!("{name}#{:08x}", getrandom::u32().expect("the operating system gives random numbers"));
    keyring::Entry::new(SERVICE, &account)?.set_password(key)?;
    Ok(KeySlot::Keychain(account))
}

fn keychain_delete(account: &str) -> keyring::Result<()> {
    match keyring::Entry::new(SERVICE, account)?.delete_credential() {
        Err(keyring::Error::NoEntry) => Ok(()),
        result => result,
    }
}

fn keychain_error(verb: &str, name: &str, error: &keyring::Error) -> KeyError {
    let cause = keyring::Entry::store_status().as_ref().err().unwrap_or(error);
    KeyError::Storage(format!(
        "cannot {verb} the key {name} in the OS keychain: {cause}. Unlock the keychain, or store the key again"
    ))
}

impl From<KeyError> for tidecode_core::Error {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Invalid(message) => Self::Invalid(message),
            KeyError::Damaged(message) | KeyError::Storage(message) => Self::Unavailable(message),
        }
    }
}
