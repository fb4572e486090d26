//! Fetches the latest model data from the npm registry, and saves it as a table. No code of the package is run.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use ring::digest::{SHA512, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecode_sys::env;

use super::import::import;
use super::table::{self, TableHeader};
use crate::http::client_for;
use crate::{Endpoint, read_some, root_cause};

const REGISTRY: &str = "https://registry.npmjs.org";
const PACKAGE: &str = "@earendil-works/pi-ai";
const CREDIT: &str = "MIT, Mario Zechner and contributors; drawn from models.dev and the providers' lists";
const DATA_DIRECTORY: &str = "package/dist/providers/data/";
const MANIFEST: &str = ".manifest";
const TIMEOUT: Duration = Duration::from_secs(120);
const REDIRECTS_MAX: usize = 5;
const DOWNLOAD_BYTES_MAX: usize = 32 << 20;
const UNPACKED_BYTES_MAX: u64 = 128 << 20;

/// What a refresh found.
#[derive(Serialize)]
pub struct CatalogUpdate {
    pub source: String,
    /// When the source made its data.
    pub generated: String,
    pub providers: usize,
    pub models: usize,
    /// False if the built-in table is as new, and so stays in use.
    pub is_newer: bool,
}

#[derive(Deserialize)]
struct Release {
    version: String,
    dist: Archive,
}

#[derive(Deserialize)]
struct Archive {
    tarball: String,
    integrity: String,
}

/// Saves the table in the data directory. After an error, the one that was there is as it was.
pub async fn refresh_catalog(data: &Path) -> Result<CatalogUpdate, String> {
    let registry = env::var("NPM_REGISTRY").unwrap_or_else(|| REGISTRY.to_owned());
    let release = download(&format!("{}/{PACKAGE}/latest", registry.trim_end_matches('/'))).await?;
    let Release { version, dist } = serde_json::from_slice(&release)
        .map_err(|_| format!("the registry's answer describes no release of {PACKAGE}. Check TIDECODE_NPM_REGISTRY"))?;
    let source = format!("{PACKAGE} {}", version.escape_default());
    let archive = download(&dist.tarball).await?;
    let checksum = format!("sha512-{}", BASE64_STANDARD.encode(digest(&SHA512, &archive)));
    if !dist.integrity.split_whitespace().any(|stated| stated == checksum) {
        return Err(format!("the download of {source} does not have the checksum that the registry states. Try again"));
    }
    let path = data.join(table::FILE);
    tokio::task::spawn_blocking(move || save(&archive, source, &path)).await.map_err(|error| error.to_string())?
}

async fn download(url: &str) -> Result<Vec<u8>, String> {
    let fix = "TIDECODE_NPM_REGISTRY names another npm registry";
    let url = reqwest::Url::parse(url).map_err(|_| format!("the registry's address is not a URL. {fix}"))?;
    let address = Endpoint::shown(&url);
    // Mirrors redirect to where their files are, and these requests carry no key.
    let client = client_for(Some(&url), |builder| builder.redirect(reqwest::redirect::Policy::limited(REDIRECTS_MAX)));
    let sent = client.get(url).timeout(TIMEOUT).send().await;
    let response = sent.map_err(|error| format!("{address} cannot be reached: {}. {fix}", root_cause(error)))?;
    if !response.status().is_success() {
        return Err(format!("{address} answered {}. {fix}", response.status()));
    }
    let body = read_some(response, DOWNLOAD_BYTES_MAX).await;
    if body.len() >= DOWNLOAD_BYTES_MAX {
        return Err(format!("{address} has more than {} MiB, which is the limit", DOWNLOAD_BYTES_MAX >> 20));
    }
    Ok(body)
}

fn save(archive: &[u8], source: String, path: &Path) -> Result<CatalogUpdate, String> {
    let files = data_files(archive).map_err(|error| format!("{source} cannot be unpacked: {error}"))?;
    let manifest: Option<Value> = files.get(MANIFEST).and_then(|file| serde_json::from_slice(file).ok());
    let generated = manifest.as_ref().and_then(|manifest| manifest["generatedAt"].as_str());
    let models = import(&files);
    let Some(generated) = generated.filter(|_| !models.is_empty()) else {
        return Err(format!("{source} has its models in a form that this version cannot read. Upgrade tidecode"));
    };
    let header = TableHeader::new(format!("{source} ({CREDIT})"), generated.escape_default().to_string());
    if let Some(saved) = TableHeader::in_use_at(path).filter(|saved| saved.generated > header.generated) {
        return Err(format!(
            "{source} has data of {}, and an earlier refresh has newer data, of {}. To go back, delete {}",
            header.generated,
            saved.generated,
            path.display()
        ));
    }
    replace(path, &table::write(&header, &models)).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(CatalogUpdate {
        source,
        providers: models.iter().map(|(provider, _)| provider).collect::<HashSet<_>>().len(),
        models: models.len(),
        is_newer: header.is_newer_than_built_in(),
        generated: header.generated,
    })
}

/// The JSON files of the package's data directory, by their names without the extension.
fn data_files(archive: &[u8]) -> io::Result<HashMap<String, Vec<u8>>> {
    let mut files = HashMap::new();
    for entry in tar::Archive::new(GzDecoder::new(archive).take(UNPACKED_BYTES_MAX)).entries()? {
        let mut entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = path.strip_prefix(DATA_DIRECTORY).and_then(|name| name.strip_suffix(".json"));
        // A sparse file could unpack to far more than the limit.
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            files.insert(name.to_owned(), bytes);
        }
    }
    Ok(files)
}

/// Another process may be reading the file, and must never see half of it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    staged.write_all(text.as_bytes())?;
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    Ok(())
}
