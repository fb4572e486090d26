//! Files that hold secrets, known by their names.

use std::path::Path;

/// Where programs keep logins, under the home directory.
pub const CREDENTIALS: &[&str] = &[
    ".aws",
    ".azure",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/containers/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".local/share/keyrings",
    ".local/share/opencode",
    ".m2/settings-security.xml",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
    ".terraform.d",
    ".vault-token",
];

/// Where a project's dependencies are installed.
pub const PACKAGE_DIRECTORIES: [&str; 2] = ["node_modules", "site-packages"];

const KEY_FILES: [&str; 4] = ["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];

pub fn is_secret_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.starts_with(".env") && name != ".env.example"
        || [".env", ".key", ".pem"].iter().any(|ending| name.ends_with(ending))
        || KEY_FILES.contains(&name.as_str())
}

/// Logins count in any directory, since a session may work in the home directory or above it.
pub fn is_secret_path(path: &Path) -> bool {
    // Projects keep Dockerfiles in `.docker` too. Config may hold a provider's key.
    let logins = CREDENTIALS.iter().map(|place| if *place == ".docker" { ".docker/config.json" } else { place });
    let logins = logins.chain([".config/tidecode/config.json", ".config/tidecode/config.jsonc"]);
    let text = path.to_string_lossy();
    let is_login = |(at, _): (usize, &str)| {
        let mut rests = logins.clone().filter_map(|place| text[at + 1..].strip_prefix(place));
        rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    path.file_name().is_some_and(|name| is_secret_file(&name.to_string_lossy()))
        || text.match_indices("/.").any(is_login)
}

/// Packages ship certificates and sample keys. Those are no secrets of the user's, and programs need them.
pub fn is_in_packages(path: &Path, root: &Path) -> bool {
    let mut names = path.strip_prefix(root).into_iter().flatten();
    names.any(|name| PACKAGE_DIRECTORIES.iter().any(|packages| name == *packages))
}
