//! Keeps a SQLite database to one host at a time.
//!
//! The processes that use a write-ahead log share its index as mapped memory, which a network file system does not
//! keep in step between hosts. So each process holds a lease: a file in `hosts/`, whose name says where it runs and
//! whose time it keeps renewing. No lock has to reach the other host, and only the file system's clock is read.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use tidecode_sys::host::{boot_id, host_name, uptime};
use tidecode_sys::{self as sys, advice, now};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Error, presence, sqlite};

const DIRECTORY: &str = "hosts";
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A process that has not renewed for this long, as after a suspend, checks its lease before it uses the database.
const LAPSE: Duration = Duration::from_secs(20);
/// After this long, another host may take over.
const EXPIRY: Duration = Duration::from_secs(45);

pub(crate) struct HostLease {
    lease: Arc<LeaseFile>,
    /// Dropping it ends the thread that renews.
    _renewing: Sender<()>,
}

struct LeaseFile {
    data: PathBuf,
    path: PathBuf,
    /// Locked, and empty until its process has been admitted.
    file: File,
    /// The same for processes that share one page cache of the data directory.
    mount_id: String,
    /// When the last renewal began, on the wall clock, which also runs during a suspend.
    renewed: AtomicU64,
}

/// Another process's lease.
struct OtherLease {
    path: PathBuf,
    file: File,
    is_local: bool,
    host: String,
    age: Duration,
    was_admitted: bool,
}

impl HostLease {
    pub fn take(data: &Path) -> Result<Self, Error> {
        let directory = data.join(DIRECTORY);
        let failed = |error: io::Error| Error::at(&directory, advice::on_path(&error));
        fs::create_dir_all(&directory).map_err(failed)?;
        // This host's processes take turns, so that none opens the database while another takes it over.
        let setup_lock = File::open(&directory).map_err(failed)?;
        setup_lock.lock().map_err(failed)?;

        // Each host writes its own lease before it reads the others', so of two at once, at least one sees the other.
        let lease = Arc::new(LeaseFile::create(data, &presence::new_id()?).map_err(failed)?);
        let own = Self { _renewing: keep_renewing(Arc::clone(&lease)).map_err(failed)?, lease };
        let others = own.lease.others().map_err(failed)?;
        if let Some(rival) = others.iter().find(|other| other.is_rival()) {
            return Err(rival.refusal(data));
        }
        own.lease.file.set_len(1).map_err(failed)?;

        let mut must_fence = false;
        for other in others.iter().filter(|other| !other.is_local || other.is_leftover()) {
            match fs::remove_file(&other.path) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
                _ => must_fence |= !other.is_local && other.was_admitted && !other.is_from_earlier_boot(),
            }
        }
        if must_fence {
            take_over(data);
        }
        Ok(own)
    }

    /// An error if another host may have the database now.
    pub fn check(&self) -> Result<(), Error> {
        if self.lease.has_lapsed() { self.lease.renew() } else { Ok(()) }
    }

    /// Whether no other process has the database open.
    pub fn is_alone(&self) -> bool {
        self.lease.others().is_ok_and(|others| others.iter().all(|other| other.is_local && other.is_leftover()))
    }

    pub fn end(&self) {
        let _ = fs::remove_file(&self.lease.path);
    }
}

impl Drop for HostLease {
    fn drop(&mut self) {
        self.end();
    }
}

/// An error if another host uses the data directory.
pub fn check_host(data: &Path) -> Result<(), Error> {
    HostLease::take(data).map(drop)
}

/// On a thread of its own, since the database's writer may be held up for longer than a lease lasts.
fn keep_renewing(lease: Arc<LeaseFile>) -> io::Result<Sender<()>> {
    let (renewing, dropped) = channel();
    std::thread::Builder::new().name("host-lease".into()).spawn(move || {
        while dropped.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout) {
            // A failure makes the lease lapse, and `check` reports it.
            let _ = lease.renew();
        }
    })?;
    Ok(renewing)
}

/// Fences the silent host, which may just be frozen in the middle of a write: the files that it has open and locked
/// are replaced by copies.
fn take_over(data: &Path) {
    tracing::info!("taking the data directory over from a host that went silent");
    if let Err(error) = sqlite::replace_files(data) {
        tracing::warn!("cannot copy the database to fence the silent host off: {error}");
    }
    presence::forget_all(data);
}

impl LeaseFile {
    fn create(data: &Path, process: &str) -> io::Result<Self> {
        // Two mounts of one share have separate caches, even on one kernel. Containers with one volume do not.
        let mount = format!("{} {}", boot_id(), sys::fs::device(&fs::metadata(data)?));
        let mount_id = format!("{:016x}", xxh3_64(mount.as_bytes()));
        // All is in the name, which can be written on a full disk too.
        let path = data.join(DIRECTORY).join(format!("{mount_id}.{process}.{}", host_name()));
        let file = File::create_new(&path)?;
        file.lock()?;
        Ok(Self { data: data.to_owned(), path, file, mount_id, renewed: now().into() })
    }

    fn has_lapsed(&self) -> bool {
        Duration::from_millis(now().abs_diff(self.renewed.load(Ordering::Relaxed))) >= LAPSE
    }

    fn renew(&self) -> Result<(), Error> {
        let began = now();
        let failed = |error: io::Error| Error::at(&self.path, error);
        let touched = sys::fs::touch(&self.file);
        if !self.path.try_exists().map_err(failed)? {
            self.renewed.store(0, Ordering::Relaxed);
            return Err(Error::at(
                &self.data,
                "another host took this data directory over while this process was stopped or cut off; \
                 start tidecode again",
            ));
        }
        touched.map_err(failed)?;
        if self.has_lapsed()
            && let Some(rival) = self.others().map_err(failed)?.iter().find(|other| other.is_rival())
        {
            return Err(rival.refusal(&self.data));
        }
        self.renewed.store(began, Ordering::Relaxed);
        Ok(())
    }

    fn others(&self) -> io::Result<Vec<OtherLease>> {
        let now = self.file.metadata()?.modified()?;
        let mut others = Vec::new();
        for entry in fs::read_dir(self.data.join(DIRECTORY))? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let [mount_id, _, host] = name.splitn(3, '.').collect::<Vec<_>>()[..] else { continue };
            if path == self.path || mount_id.len() != self.mount_id.len() {
                continue;
            }
            // Opening a file makes an NFS client ask the server for its attributes.
            let file = match File::open(&path) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => {
                    continue;
                }
                file => file?,
            };
            let metadata = file.metadata()?;
            others.push(OtherLease {
                is_local: mount_id == self.mount_id,
                host: host.to_owned(),
                age: now.duration_since(metadata.modified()?).unwrap_or_default(),
                was_admitted: metadata.len() > 0,
                path,
                file,
            });
        }
        Ok(others)
    }
}

impl OtherLease {
    fn is_rival(&self) -> bool {
        !self.is_local && self.age < EXPIRY && !self.is_from_earlier_boot()
    }

    /// Two hosts may have one name, so the lease must also have missed a renewal.
    fn is_from_earlier_boot(&self) -> bool {
        self.host == host_name() && self.age > uptime().max(LAPSE)
    }

    /// Its process was killed. One that is only stopped keeps its lock.
    fn is_leftover(&self) -> bool {
        self.file.try_lock_shared().is_ok()
    }

    fn refusal(&self, data: &Path) -> Error {
        let Self { host, age, .. } = self;
        let wait = EXPIRY.saturating_sub(*age).as_secs() + 1;
        let reason = format!(
            "tidecode on the host {host} is using this data directory, and a second host would corrupt its database. \
             Stop it there, connect to its server with --server, or set TIDECODE_DATA_DIR to a local directory. \
             If that host is down, try again in {wait} s"
        );
        Error::at(data, reason)
    }
}
