//! Everything that files say about working in one directory.

mod secrets;
mod tinycode;
mod view;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_config::layer::{self, Layer, MakeLayer};
use tidecode_config::mcp_servers::{self, Dirs};
use tidecode_config::trust::{self, Fingerprint};
use tidecode_config::{self as config, Config, ConfigReader, Document, Paths, Stamps, includes};
use tidecode_core::permission::ProjectRules;
use tidecode_permission as permission;
use tidecode_sys::jail::Jail;
use tidecode_sys::{self as sys, SetupError};
use tidecode_workspace::worktree;

use crate::{Catalog, Instructions};
use tinycode::Tinycode;
pub use view::{Origin, redact_arguments, redacted_key};

const FILE_NAMES: [&str; 2] = ["tidecode.json", "tidecode.jsonc"];
/// Other programs' directories that hold agents, skills and commands, in the home directory and in projects.
const SHARED_DIRS: [&str; 2] = [".claude", ".agents"];

#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub paths: &'a Paths,
    pub directory: &'a Path,
    /// The saved settings: an object, or null for none.
    pub saved: &'a Value,
    /// The fingerprint that the user trusted.
    pub trusted: Option<&'a str>,
    pub trust_now: bool,
}

#[derive(Debug)]
pub struct Project {
    /// With symlinks resolved.
    pub directory: PathBuf,
    /// The git work tree, or else the directory.
    pub root: PathBuf,
    /// The directory of the user whose project it is, on a shared server.
    pub jail: Option<Jail>,
    pub config: Arc<Config>,
    pub rules: Arc<ProjectRules>,
    /// The same, for a command that a probe has shown to be confined.
    pub confined_rules: Arc<ProjectRules>,
    /// What the user should be told: unknown keys, broken files, files that await trust.
    pub notices: Vec<String>,
    /// The notice that asks for trust, which is in `notices` too.
    pub trust_notice: Option<String>,
    /// Changes when what the project's files allow, launch or send data to changes.
    pub fingerprint: String,
    pub trusted: bool,
    /// The files and directories that count only when trusted.
    pub needs_trust: Vec<String>,
    pub(crate) catalog: Catalog,
    pub(crate) instructions: Instructions,
    pub in_git: bool,
    /// In force, earliest first.
    pub(super) layers: Vec<Layer>,
    /// Of these and of `tinycode`, only the deny rules count.
    pub(super) untrusted: Vec<Layer>,
    pub(super) tinycode: Vec<Layer>,
    stamps: Stamps,
}

/// What the directories from the outermost down to the directory hold.
#[derive(Default)]
struct ProjectFiles {
    layers: Vec<Layer>,
    catalog: Catalog,
    needs_trust: Vec<String>,
    tinycode: Tinycode,
}

impl Project {
    /// Blocks.
    pub fn load(sources: Sources) -> Result<Self, SetupError> {
        let Sources { paths, .. } = sources;
        let jail = paths.jail(sources.directory);
        if jail.as_ref().is_some_and(|jail| !jail.holds(sources.directory)) {
            return Err(SetupError::file(
                sources.directory,
                "has become a symlink, or lies outside TIDECODE_WORKSPACE_ROOT",
            ));
        }
        let directory = resolve_directory(sources.directory)?;
        let top = jail.as_ref().map_or(Path::new("/"), |jail| &jail.dir);
        let ancestors = || directory.ancestors().take_while(|dir| dir.starts_with(top));
        let work_tree = config::work_tree(&directory, top);
        let root = work_tree.unwrap_or(&directory).to_owned();
        let mut dirs: Vec<&Path> = ancestors().filter(|dir| dir.starts_with(&root) || !anyone_may_write(dir)).collect();
        dirs.reverse();

        let mut reader = ConfigReader::default();
        reader.jail.clone_from(&jail);
        let (mut layers, mut catalog) = load_user(&mut reader, sources, &root)?;
        let mut found = ProjectFiles::default();
        reader.is_lazy = true;
        found.tinycode.scan_user(&mut reader, paths)?;
        for dir in &dirs {
            reader.is_lazy = !dir.starts_with(&root);
            found.scan(&mut reader, paths, dir, &root)?;
        }
        reader.is_lazy = false;

        let fingerprint = found.fingerprint(&mut reader, paths);
        let trusted = sources.trust_now || sources.trusted == Some(&fingerprint);
        let mut untrusted = Vec::new();
        let trust_notice = trust_notice(&found.needs_trust, sources.trusted.is_some()).filter(|_| !trusted);
        if trusted {
            layers.extend(found.layers);
            catalog.overlay(found.catalog);
        } else {
            untrusted = found.layers;
            reader.notices.extend(trust_notice.clone());
        }
        let mut config = combine(&mut reader, paths, &mut layers)?;
        for layer in untrusted.iter().chain(&found.tinycode.layers) {
            trust::keep_denies(&mut config, layer);
        }
        let own: Vec<_> = layers.iter().chain(&untrusted).collect();
        for layer in own.iter().copied().chain(&found.tinycode.layers) {
            reader.notices.extend_from_slice(&layer.warnings);
        }

        catalog.finish(&mut reader, &config);
        reader.notices.extend(found.tinycode.notices(&own, &catalog));
        for sets in catalog.rules_mut().chain([&mut config.permission]) {
            permission::follow_links(sets, &root, &paths.home);
        }
        let config = Arc::new(config);
        let instructions = Instructions::load(&mut reader, paths, &dirs, &root, &config);
        if let Some(error) = reader.transient_error {
            return Err(error);
        }
        let rules = ProjectRules { asks_for_hosts: jail.is_none(), ..config.rules() };
        let has_private_tmp = sys::sandbox::KIND == sys::sandbox::Kind::Bubblewrap;
        let confined_rules = ProjectRules { is_sandboxed: true, is_confined: true, has_private_tmp, ..rules.clone() };
        Ok(Self {
            in_git: work_tree.is_some(),
            directory,
            root,
            jail,
            rules: Arc::new(rules),
            confined_rules: Arc::new(confined_rules),
            config,
            notices: reader.notices,
            trust_notice,
            fingerprint,
            trusted,
            needs_trust: found.needs_trust,
            catalog,
            instructions,
            layers,
            untrusted,
            tinycode: found.tinycode.layers,
            stamps: reader.stamps,
        })
    }

    /// Whether a file that it was made from has changed, come or gone. A change to a skill, or outside
    /// the work tree and the config directory, may take a second to show.
    pub fn is_stale(&self) -> bool {
        self.stamps.changed() || self.has_moved()
    }

    /// Where one of the operator's programs starts, if not in `usual`. It runs outside the sandbox, so it must not
    /// find a script, a module or git config that a user wrote.
    pub fn start_dir<'a>(&self, usual: &'a Path) -> &'a Path {
        if self.jail.is_some() { Path::new("/") } else { usual }
    }

    /// Whether a symlink has taken the place of a jailed directory. Blocks.
    pub fn has_moved(&self) -> bool {
        self.jail.as_ref().is_some_and(|jail| !jail.holds(&self.directory))
    }
}

fn resolve_directory(directory: &Path) -> Result<PathBuf, SetupError> {
    let resolved = fs::canonicalize(directory).map_err(|error| SetupError::file(directory, error))?;
    if resolved.is_dir() { Ok(resolved) } else { Err(SetupError::file(directory, "is not a directory")) }
}

/// A file in a directory such as /tmp may be anybody's.
fn anyone_may_write(dir: &Path) -> bool {
    fs::metadata(dir).is_ok_and(|metadata| sys::fs::mode(&metadata) & 0o002 != 0)
}

/// Completes the layers that are in force, and makes one config of them.
fn combine(reader: &mut ConfigReader, paths: &Paths, layers: &mut Vec<Layer>) -> Result<Config, SetupError> {
    let mut credential_files = Vec::new();
    for layer in layers.iter_mut() {
        credential_files.extend(layer.include_files(reader, paths)?);
    }
    // On a shared server the first layer is the profile's default, which nobody chose.
    let chosen = layers.iter().skip(usize::from(reader.jail.is_some()));
    let chosen = chosen.rev().find(|layer| layer.value.pointer("/exec/provider").is_some());
    layers.push(Layer::environment(chosen.map(|layer| layer.config.exec.provider))?);

    let mut merged = json!({});
    for layer in layers.iter() {
        layer::merge(&mut merged, "", &layer.value);
    }
    let (mut config, _) = Document::new("merged config", merged).read::<Config>()?;
    config.fold_tool_lists();
    config.permission.extend(credential_files.iter().map(|file| includes::ask_before_reading(file)));
    config.credential_files = credential_files;
    reader.notices.extend(mcp_servers::disable_incomplete(&mut config, layers));
    Ok(config)
}

fn read_layer(reader: &mut ConfigReader, file: &Path, make: MakeLayer) -> Result<Option<Layer>, SetupError> {
    let Some(text) = reader.text(file)? else { return Ok(None) };
    let is_a_users = reader.jail_around(file).is_some();
    let dir = file.parent().filter(|_| !is_a_users).map(Path::to_owned);
    Ok(Some(Layer { dir, ..make(Document::jsonc(file.display(), &text)?)? }))
}

fn load_user(reader: &mut ConfigReader, sources: Sources, root: &Path) -> Result<(Vec<Layer>, Catalog), SetupError> {
    let Sources { paths, .. } = sources;
    // The user's config may name a file beside itself, or one that each project has.
    let resolve = |path: &Path| {
        Some(paths.resolve(&paths.config, path))
            .filter(|beside| beside.exists())
            .unwrap_or_else(|| paths.resolve(root, path))
    };
    let mut layers = Vec::from_iter(reader.jail.is_some().then(Layer::shared_defaults).transpose()?);
    layers.extend(read_layer(reader, &paths.config.join("config.json"), Layer::new)?);
    reader.is_lazy = true;
    // Passing over a file under one of the other likely names would drop its denies.
    for name in ["config.jsonc"].into_iter().chain(FILE_NAMES) {
        layers.extend(read_layer(reader, &paths.config.join(name), Layer::new)?);
    }
    // On a shared server, users who are no admins can save settings.
    let dir = reader.jail.is_none().then(|| paths.config.clone());
    layers.push(Layer { dir, ..Layer::saved(sources.saved)? });
    let layers = layers.into_iter().map(|layer| layer.anchor(resolve)).collect();

    let mut catalog = Catalog::default();
    for name in SHARED_DIRS {
        catalog.scan_shared(reader, &paths.home.join(name));
    }
    reader.is_lazy = false;
    catalog.scan(reader, &paths.config);
    Ok((layers, catalog))
}

impl ProjectFiles {
    fn scan(&mut self, reader: &mut ConfigReader, paths: &Paths, dir: &Path, root: &Path) -> Result<(), SetupError> {
        let own = Some(dir.join(".tidecode")).filter(|own| *own != paths.config && reader.is_dir(own));
        let mut layers = Vec::new();

        // Another program's file, with no rules in it, is no reason to stop.
        let mcp_file = dir.join(".mcp.json");
        let is_shared = reader.jail.is_some();
        // The main checkout's servers must work on a session's worktree, and not on the main checkout.
        let project = if root.starts_with(dir.join(worktree::DIR)) { root } else { dir };
        let dirs = Dirs { project, home: &paths.home };
        let servers = reader.text(&mcp_file).and_then(|text| match text {
            Some(_) if is_shared => {
                Err(SetupError::file(&mcp_file, "is ignored: on a shared server, an admin adds servers"))
            }
            text => text.map(|text| Layer::mcp_json(&mcp_file, &text, dirs)).transpose(),
        });
        let make: MakeLayer = if is_shared { Layer::shared_project } else { Layer::new };
        layers.extend(reader.or_notice(servers).flatten());
        for place in [dir].into_iter().chain(own.as_deref()) {
            for name in FILE_NAMES {
                layers.extend(read_layer(reader, &place.join(name), make)?);
            }
        }
        self.tinycode.scan_project(reader, dir, make)?;
        for layer in layers {
            if trust::awaits_trust(&layer) {
                self.needs_trust.push(layer.written.origin.clone());
            }
            self.layers.push(layer.anchor(|path| paths.resolve(dir, path)));
        }

        let mut take = |place: &Path, catalog: Catalog| {
            if !catalog.is_empty() {
                self.needs_trust.push(format!("{}/", place.display()));
            }
            self.catalog.overlay(catalog);
        };
        for place in SHARED_DIRS.map(|name| dir.join(name)) {
            if reader.is_dir(&place) && fs::canonicalize(&paths.home).ok().as_deref() != Some(dir) {
                let mut catalog = Catalog::default();
                catalog.scan_shared(reader, &place);
                take(&place, catalog);
            }
        }
        if let Some(own) = own {
            let mut catalog = Catalog::default();
            catalog.scan(reader, &own);
            take(&own, catalog);
        }
        Ok(())
    }

    fn fingerprint(&self, reader: &mut ConfigReader, paths: &Paths) -> String {
        let mut fingerprint = Fingerprint::default();
        for layer in &self.layers {
            fingerprint.add_layer(layer);
            for text in layer.included_texts(reader, paths) {
                fingerprint.add(&layer.written.origin, &text.into());
            }
        }
        for (name, powers) in self.catalog.powers() {
            fingerprint.add(name, &powers);
        }
        fingerprint.finish()
    }
}

fn trust_notice(ignored: &[String], trusted_before: bool) -> Option<String> {
    let why = if trusted_before {
        "what this directory's config allows or launches has changed since you trusted it"
    } else {
        "this directory is not trusted"
    };
    (!ignored.is_empty()).then(|| {
        format!(
            "{why}, so only deny rules are taken from {}; run `tidecode trust`, or pass --trust for one run",
            ignored.join(", ")
        )
    })
}
