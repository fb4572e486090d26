//! The weights that `local/NAME` means: a GGUF file, or a Hugging Face repository that is downloaded once.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, header, redirect};
use ring::digest::{Context, SHA256};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tidecode_config::Paths;
use tokio::io::AsyncWriteExt;

use crate::http::client_for;
use crate::{hub_home, read_some, root_cause};

const DEFAULT_QUANTIZATION: &str = "Q4_K_M";
/// Stands for what was taken from a repository that lacks the default.
const FALLBACK: &str = "fallback";
const LIST_BYTES_MAX: usize = 4 << 20;
const LIST_PAGES_MAX: usize = 100;
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const REPORT_EVERY: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Weights {
    File(PathBuf),
    Repository { name: String, quantization: Option<String> },
}

/// A file as the hub lists it.
#[derive(Clone, Deserialize)]
struct HubFile {
    path: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
}

#[derive(Clone, Deserialize)]
struct Lfs {
    /// The SHA-256 of the content.
    oid: String,
}

impl Weights {
    /// A relative path starts at `directory`.
    pub fn named(name: &str, paths: &Paths, directory: &Path) -> Result<Self, String> {
        let path = paths.resolve(directory, Path::new(name));
        if path.is_file() {
            return Ok(Self::File(path));
        }
        let (repository, quantization) = name.split_once(':').map_or((name, None), |(left, right)| (left, Some(right)));
        let segments: Vec<_> = repository.split('/').collect();
        if segments.len() != 2 || !segments.into_iter().chain(quantization).all(is_plain) || name.ends_with(".gguf") {
            return Err(format!(
                "there is no file {}. Name a GGUF file, as local/FILE.gguf or local//ABSOLUTE/PATH.gguf, \
                 or a Hugging Face repository, as local/OWNER/NAME[:QUANTIZATION]",
                path.display()
            ));
        }
        Ok(Self::Repository { name: repository.to_owned(), quantization: quantization.map(str::to_uppercase) })
    }

    /// The file to load. A repository's is kept under `store`, and needs no network once it is there.
    pub async fn fetch(&self, store: &Path, report: &dyn Fn(String)) -> Result<PathBuf, String> {
        let (name, quantization) = match self {
            Self::File(path) => return Ok(path.clone()),
            Self::Repository { name, quantization } => (name, quantization.as_deref()),
        };
        let dir = store.join(name);
        let disk = |error: io::Error| format!("{}: {error}", dir.display());
        // A record names the file to load, and is written once all its parts are whole.
        let record = |quantization: &str| dir.join(format!("{quantization}.ready"));
        for name in quantization.map_or(vec![DEFAULT_QUANTIZATION, FALLBACK], |named| vec![named]) {
            if let Ok(file) = tokio::fs::read_to_string(record(name)).await.map(|file| dir.join(file))
                && file.is_file()
            {
                return Ok(file);
            }
        }
        let hub = HuggingFace::new(name).await?;
        let files = choose(hub.list().await?, quantization).map_err(|cause| format!("{name} {cause}"))?;
        tokio::fs::create_dir_all(&dir).await.map_err(disk)?;
        let _lock = lock(&dir, report).await.map_err(disk)?;
        let cached = cached_copy(name, &files).await;
        if cached.is_none() {
            for file in &files {
                hub.download(file, &dir, report).await?;
            }
        }
        let first = cached.unwrap_or_else(|| files[0].name().to_owned());
        let is_default = files[0].path.to_uppercase().contains(DEFAULT_QUANTIZATION);
        let chosen = quantization.unwrap_or(if is_default { DEFAULT_QUANTIZATION } else { FALLBACK });
        tokio::fs::write(record(chosen), &first).await.map_err(disk)?;
        Ok(dir.join(first))
    }
}

fn is_plain(segment: &str) -> bool {
    segment.starts_with(|c: char| c.is_ascii_alphanumeric())
        && segment.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}

impl HubFile {
    fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Its path without the ending, or the `-00001-of-00003` that a part has before it.
    fn stem(&self) -> &str {
        let stem = self.path.trim_end_matches(".gguf");
        let whole = stem.rsplit_once("-of-").and_then(|(first, _)| first.rsplit_once('-'));
        whole.filter(|(_, part)| part.parse::<u32>().is_ok()).map_or(stem, |(whole, _)| whole)
    }
}

/// The parts of one quantization, in order.
fn choose(mut files: Vec<HubFile>, quantization: Option<&str>) -> Result<Vec<HubFile>, String> {
    files.retain(|file| {
        file.path.ends_with(".gguf") && file.path.split('/').all(is_plain) && !file.path.contains("mmproj")
    });
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let wanted = quantization.unwrap_or(DEFAULT_QUANTIZATION);
    let is_wanted = |file: &&HubFile| {
        file.stem().to_uppercase().strip_suffix(wanted).is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    };
    let Some(first) = files.iter().find(is_wanted).or(files.first().filter(|_| quantization.is_none())) else {
        let mut stems: Vec<_> = files.iter().map(HubFile::stem).collect();
        stems.dedup();
        return Err(match stems.join(", ") {
            stems if stems.is_empty() => {
                "has no GGUF file. Repositories that do usually have a name that ends in -GGUF".into()
            }
            stems => format!("has no {wanted} file, only {stems}"),
        });
    };
    let stem = first.stem().to_owned();
    files.retain(|file| file.stem() == stem);
    Ok(files)
}

/// The absolute path of the first file, if Hugging Face's own tools have downloaded them all.
async fn cached_copy(repository: &str, files: &[HubFile]) -> Option<String> {
    let repository = repository.to_owned();
    let files = files.to_vec();
    let search = move || {
        let has = |snapshot: &Path, file: &HubFile| {
            let path = snapshot.join(&file.path);
            path.metadata().is_ok_and(|found| found.len() == file.size)
                && file.lfs.as_ref().is_some_and(|lfs| sha256(&path).is_ok_and(|hash| hash == lfs.oid))
        };
        let snapshots = hub_home::snapshots(&repository);
        let snapshot = snapshots.iter().find(|snapshot| files.iter().all(|file| has(snapshot, file)))?;
        snapshot.join(&files[0].path).into_os_string().into_string().ok()
    };
    tokio::task::spawn_blocking(search).await.ok()?
}

/// The query of the page that the `Link` header calls the next. Its host is ignored: the token goes to no other, and
/// a mirror passes on the hub's own links.
fn next_query(response: &Response) -> Option<String> {
    let mut links = response.headers().get(header::LINK)?.to_str().ok()?.split('<');
    let (target, _) =
        links.find_map(|link| link.split_once('>').filter(|(_, about)| about.contains("rel=\"next\"")))?;
    Some(target.split_once('?')?.1.to_owned())
}

/// Keeps two processes from writing one file.
async fn lock(dir: &Path, report: &dyn Fn(String)) -> io::Result<File> {
    let file = tokio::fs::File::create(dir.join("download.lock")).await?.into_std().await;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => report("waiting for another tidecode to download the model".into()),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        tokio::time::sleep(LOCK_POLL).await;
    }
}

struct HuggingFace<'a> {
    repository: &'a str,
    address: String,
    client: Client,
    token: Option<SecretString>,
}

impl<'a> HuggingFace<'a> {
    async fn new(repository: &'a str) -> Result<Self, String> {
        let address = std::env::var("HF_ENDPOINT").ok().filter(|address| !address.is_empty());
        let address = address.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned();
        let url = Url::parse(&address).map_err(|_| "HF_ENDPOINT is not a URL")?;
        // Files come from another host, which is not sent the token.
        let client =
            client_for(Some(&url), |builder| builder.redirect(redirect::Policy::default()).read_timeout(READ_TIMEOUT));
        Ok(Self { repository, address, client, token: hub_home::token().await })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, String> {
        let request = self.token.iter().map(ExposeSecret::expose_secret).fold(request, RequestBuilder::bearer_auth);
        let name = self.repository;
        let response =
            request.send().await.map_err(|error| format!("cannot download {name}: {}", root_cause(error)))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(format!(
                "Hugging Face answered {status} for {name}. Check the name; a private or gated repository needs \
                 HF_TOKEN or `hf auth login`"
            )),
        }
    }

    async fn list(&self) -> Result<Vec<HubFile>, String> {
        let name = self.repository;
        let mut files = Vec::new();
        let mut query = "recursive=true".to_owned();
        for _ in 0..LIST_PAGES_MAX {
            let url = format!("{}/api/models/{name}/tree/main?{query}", self.address);
            let response = self.send(self.client.get(url)).await?;
            let next = next_query(&response);
            let page: Vec<HubFile> = serde_json::from_slice(&read_some(response, LIST_BYTES_MAX).await)
                .map_err(|error| format!("cannot read the files of {name}: {error}"))?;
            files.extend(page.into_iter().filter(|file| file.path.ends_with(".gguf")));
            let Some(next) = next else { return Ok(files) };
            query = next;
        }
        Err(format!(
            "{name} lists more than {LIST_PAGES_MAX} pages of files. Download one, and name it as local/FILE.gguf"
        ))
    }

    /// Goes on from where an earlier try stopped. The file gets its name only once it is whole.
    async fn download(&self, listed: &HubFile, dir: &Path, report: &dyn Fn(String)) -> Result<(), String> {
        let name = listed.name();
        let size = listed.size;
        let path = dir.join(name);
        let partial = dir.join(format!("{name}.part"));
        if path.is_file() {
            return Ok(());
        }
        let disk = |error: io::Error| format!("{}: {error}", partial.display());
        let cut = |cause: String| format!("the download of {name} stopped: {cause}. Try again to go on from there");
        let mut file = tokio::fs::File::options().create(true).append(true).open(&partial).await.map_err(disk)?;
        let mut have = file.metadata().await.map_err(disk)?.len();
        if have < size {
            let url = format!("{}/{}/resolve/main/{}", self.address, self.repository, listed.path);
            let mut response = self.send(self.client.get(url).header(header::RANGE, format!("bytes={have}-"))).await?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                file.set_len(0).await.map_err(disk)?;
                have = 0;
            }
            let mut reported: Option<(Instant, u64)> = None;
            while have < size {
                let percent = have.saturating_mul(100) / size;
                if reported.is_none_or(|(time, last)| percent > last && time.elapsed() >= REPORT_EVERY) {
                    report(format!("downloading {name}: {percent}% of {} MB", size.div_ceil(1_000_000)));
                    reported = Some((Instant::now(), percent));
                }
                let chunk = response.chunk().await.map_err(root_cause).transpose();
                let chunk = chunk.unwrap_or_else(|| Err("the file ended early".into())).map_err(cut)?;
                file.write_all(&chunk).await.map_err(disk)?;
                file.flush().await.map_err(disk)?;
                have += chunk.len() as u64;
            }
        }
        file.sync_all().await.map_err(disk)?;
        let hashed = partial.clone();
        let hash = tokio::task::spawn_blocking(move || sha256(&hashed)).await;
        let hash = hash.map_err(io::Error::other).flatten().map_err(disk)?;
        if have != size || listed.lfs.as_ref().is_some_and(|lfs| lfs.oid != hash) {
            tokio::fs::remove_file(&partial).await.map_err(disk)?;
            return Err(format!("{name} arrived damaged and was deleted. Try again"));
        }
        tokio::fs::rename(&partial, path).await.map_err(disk)
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 20];
    while let count @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..count]);
    }
    Ok(hex::encode(hasher.finish()))
}
