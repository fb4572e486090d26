//! The `tidecode` program.

mod cli;

use tidecode_sys::{memory, sandbox};

fn main() -> std::process::ExitCode {
    sandbox::serve_if_asked();
    memory::limit_spare_memory();
    cli::main()
}
