fn main() {
    // The macro that embeds the migrations does not tell cargo which files it read.
    println!("cargo::rerun-if-changed=postgres");
    println!("cargo::rerun-if-changed=sqlite");
}
