//! What git's config says about which files it sees, and how it stores them.

use std::env::var_os;
use std::path::{Path, PathBuf};

use gix_config::file::{Metadata, includes, init};
use gix_config::path::interpolate;
use gix_config::{Boolean, File, Source};
use gix_glob::pattern::Case;
use gix_hash::Kind;
use tidecode_sys::jail::Jail;

use super::{Conversion, Head, read};
use crate::GitDirs;

const FILE_BYTES_MAX: u64 = 16 << 20;

#[derive(PartialEq, Eq)]
pub struct GitConfig {
    pub case: Case,
    /// Every place where config was looked for.
    pub(super) files: Vec<PathBuf>,
    pub(super) hash: Kind,
    pub(super) excludes_file: PathBuf,
    pub(super) attributes_file: PathBuf,
    /// What git may do to any file, whatever its attributes.
    pub(super) conversion: Conversion,
    /// `core.fileMode`: whether a change of the executable bit counts.
    pub(super) trusts_modes: bool,
}

impl GitConfig {
    pub(super) fn read(top: &Path, directories: &GitDirs, jail: Option<&Jail>) -> Self {
        let home = jail.map(|jail| jail.dir.clone()).or_else(std::env::home_dir).unwrap_or_default();
        let xdg = var_os("XDG_CONFIG_HOME").filter(|path| jail.is_none() && !path.is_empty());
        let user_directory = xdg.map_or_else(|| home.join(".config"), PathBuf::from).join("git");
        let mut paths = if jail.is_none() { system_files() } else { Vec::new() };
        match var_os("GIT_CONFIG_GLOBAL").filter(|_| jail.is_none()) {
            Some(path) => paths.push(path.into()),
            None => paths.extend([user_directory.join("config"), home.join(".gitconfig")]),
        }
        paths.push(directories.common.join("config"));

        let mut config = File::default();
        for path in &paths {
            append(&mut config, path, jail);
        }
        if is_on(&config, "extensions.worktreeConfig") {
            let path = directories.own.join("config.worktree");
            append(&mut config, &path, jail);
            paths.push(path);
        }
        let context = interpolate::Context { home_dir: Some(&home), ..Default::default() };
        // gix puts no limit on what it includes, so one user's file could fill the memory of a shared server.
        if jail.is_none() {
            paths.extend(add_includes(&mut config, &directories.own, context));
        }

        let path = |key: &str, default: &str| match config.path(key) {
            Some(path) => top.join(path.interpolate(context).unwrap_or_default()),
            None => user_directory.join(default),
        };
        let is_sha256 = config.string("extensions.objectFormat").is_some_and(|name| name == "sha256");
        Self {
            case: if is_on(&config, "core.ignoreCase") { Case::Fold } else { Case::Sensitive },
            files: paths,
            hash: if is_sha256 { Kind::Sha256 } else { Kind::Sha1 },
            excludes_file: path("core.excludesFile", "ignore"),
            attributes_file: path("core.attributesFile", "attributes"),
            conversion: conversion(&config),
            trusts_modes: !matches!(config.boolean("core.fileMode"), Ok(Some(false))),
        }
    }
}

fn system_files() -> Vec<PathBuf> {
    if var_os("GIT_CONFIG_NOSYSTEM").is_some_and(|value| Boolean::try_from(value).is_ok_and(|value| value.0)) {
        return Vec::new();
    }
    if let Some(path) = var_os("GIT_CONFIG_SYSTEM") {
        return vec![path.into()];
    }
    // A git that is installed elsewhere than in `/usr`, as Homebrew's is, keeps the file under its own prefix.
    let search_path = var_os("PATH").unwrap_or_default();
    let bin = std::env::split_paths(&search_path).find(|bin| bin.is_absolute() && bin.join("git").is_file());
    let prefixed = bin.map(|bin| bin.with_file_name("etc/gitconfig")).filter(|path| path.exists());
    vec![prefixed.unwrap_or_else(|| "/etc/gitconfig".into())]
}

/// A file that is missing or does not parse adds nothing.
fn append(config: &mut File, path: &Path, jail: Option<&Jail>) {
    let Some(bytes) = read(path, FILE_BYTES_MAX, jail) else { return };
    let options = init::Options { lossy: true, ..Default::default() };
    if let Ok(file) = File::from_bytes_no_includes(&bytes, Metadata::from(Source::Local).at(path), options) {
        let _ = config.append(file);
    }
}

/// Adds the settings of the environment and of included files. Gives those files.
fn add_includes(config: &mut File, git_directory: &Path, context: interpolate::Context) -> Vec<PathBuf> {
    if let Ok(Some(file)) = File::from_env(Default::default()) {
        let _ = config.append(file);
    }
    // Only the branch's name is wanted, and that does not depend on the kind of hash.
    let head = Head::read(git_directory, Kind::Sha1, None);
    let branch_name = if let Head::Branch(branch) = &head { Some(branch.as_ref()) } else { None };
    let conditions = includes::conditional::Context { git_dir: Some(git_directory), branch_name };
    let includes = includes::Options::follow(context, conditions);
    let mut included = Vec::new();
    let options = init::Options { includes, lossy: true, ..Default::default() };
    // After an error, what was included up to there still holds.
    let _ = config.resolve_includes_with_observer(options, |path| included.push(path.to_owned()));
    included
}

fn is_on(config: &File, key: &str) -> bool {
    matches!(config.boolean(key), Ok(Some(true)))
}

fn conversion(config: &File) -> Conversion {
    // A filter may have run under an attribute that is gone by now. Only what LFS stores gives itself away.
    let mut filters = config.sections_by_name("filter").into_iter().flatten();
    if filters.any(|filter| filter.header().subsection_name().is_some_and(|name| name != "lfs")) {
        return Conversion::Any;
    }
    match config.boolean("core.autocrlf") {
        Ok(None | Some(false)) => Conversion::None,
        // `input` is no boolean.
        Ok(Some(true)) | Err(_) => Conversion::LineEndings,
    }
}
