//! The `opscope` command.

fn main() -> std::process::ExitCode {
    opscope_cli::main()
}
