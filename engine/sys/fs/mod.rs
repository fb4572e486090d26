//! Files, with what only this operating system knows of them.

mod real_path;
mod stamp;
pub mod xattr;

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, FileType, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{
    self as unix, DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use std::path::Path;

use rustix::fs::{Access, Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;

pub use real_path::{link_name, real_path};
pub use stamp::{Directory, Stamp};

/// Opens a regular file at a real path. A pipe or a device is refused without waiting on it.
pub fn open(path: &Path) -> io::Result<(File, Metadata)> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    match file.metadata()? {
        metadata if metadata.is_file() => Ok((file, metadata)),
        metadata if metadata.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::other("not a regular file")),
    }
}

/// The bytes of a regular file of at most `bytes_max`.
pub fn load(path: &Path, bytes_max: u64) -> io::Result<Vec<u8>> {
    let (file, metadata) = open(path)?;
    if metadata.len() > bytes_max {
        return Err(io::Error::other(format!("has {} bytes, and the limit is {bytes_max}", metadata.len())));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(bytes_max).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Linux's numbers for ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs. On these a directory's change time
/// follows its entries, which a network or FUSE mount does not promise.
const DEPENDABLE_SYSTEMS: [u32; 8] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1, 0xf2f5_2010, 0xca45_1a4e];

/// Whether a directory's change time can be trusted on the file system of `dir`.
pub fn is_dependable(dir: &Path) -> bool {
    rustix::fs::statfs(dir).is_ok_and(|system| DEPENDABLE_SYSTEMS.contains(&(system.f_type as _)))
}

/// Opens a file for reading, through symlinks. A named pipe without a writer reads as empty, and does not block.
pub fn open_for_reading(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Opens a file for writing. A named pipe without a reader fails, and does not wait for one.
pub fn open_for_writing(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Options under which a new file is for its owner alone.
pub fn private_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Makes a directory for its owner alone, with those above it.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::WRITE_OK)?)
}

pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Type and permission bits, as POSIX numbers them.
pub fn mode(metadata: &Metadata) -> u32 {
    metadata.mode()
}

pub fn permissions(mode: u32) -> Permissions {
    Permissions::from_mode(mode)
}

/// The number of the file system that holds the file.
pub fn device(metadata: &Metadata) -> u64 {
    metadata.dev()
}

/// How many hard links the file has.
pub fn link_count(metadata: &Metadata) -> u64 {
    metadata.nlink()
}

pub fn copy_owner(from: &Metadata, to: &File) -> io::Result<()> {
    unix::fchown(to, Some(from.uid()), Some(from.gid()))
}

pub fn symlink(target: &Path, path: &Path) -> io::Result<()> {
    unix::symlink(target, path)
}

/// The path that git or the journal holds as these bytes.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn is_named_pipe(kind: FileType) -> bool {
    kind.is_fifo()
}

pub fn is_device(kind: FileType) -> bool {
    kind.is_char_device() || kind.is_block_device()
}

/// Sets the file's times to now, on the file server's clock if there is one.
pub fn touch(file: &File) -> io::Result<()> {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    Ok(rustix::fs::futimens(file, &Timestamps { last_access: now, last_modification: now })?)
}

pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(bytes, offset)
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
