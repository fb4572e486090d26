//! Takes the version from git, and picks linker options. Only the program uses them, so a commit rebuilds no library.

use std::env;
use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    // A copy of the sources may lie inside somebody else's repository.
    let output = Command::new("git").arg("--git-dir=.git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Whether a program linked with `option` runs here. That depends on the linker and on the C library.
fn can_link_with(option: &str) -> Option<bool> {
    let source = Path::new(&env::var_os("OUT_DIR")?).join("probe.rs");
    let program = source.with_extension("");
    std::fs::write(&source, "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    let linked = rustc.arg(source).arg("-o").arg(&program).arg(format!("-Clink-arg={option}")).output().ok()?;
    Some(linked.status.success() && Command::new(program).output().ok()?.status.success())
}

fn main() {
    let has_usual_linker = env::var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.is_empty())
        && env::var("RUSTC_LINKER").is_err()
        && env::var("HOST") == env::var("TARGET");
    if has_usual_linker && env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        // Folded functions and packed relocations are megabytes that the loader need not read at each start.
        for option in ["-Wl,--icf=all", "-Wl,-z,pack-relative-relocs"] {
            if can_link_with(option) == Some(true) {
                println!("cargo::rustc-link-arg-bins={option}");
            }
        }
    }

    let package = env!("CARGO_PKG_VERSION");
    let tagged = git(&["describe", "--tags", "--match", "v[0-9]*"]).map(|tag| tag[1..].to_owned());
    let untagged = || Some(format!("{package}+{}", git(&["rev-parse", "--short", "HEAD"])?));
    println!("cargo::rustc-env=TIDECODE_VERSION={}", tagged.or_else(untagged).as_deref().unwrap_or(package));

    println!("cargo::rerun-if-changed=gateways/build.rs");
    for name in ["HEAD", "logs/HEAD", "refs/tags"] {
        if let Some(path) = git(&["rev-parse", "--git-path", name]).filter(|path| Path::new(path).exists()) {
            println!("cargo::rerun-if-changed={path}");
        }
    }
}
