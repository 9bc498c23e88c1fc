//! Fails if the runtime refuses an `OPSCOPE_*` variable, or if the command refuses the arguments.
//!
//! It records nothing and runs no subcommand, so `tests/manual` can give it any line of the manual.

fn main() -> anyhow::Result<()> {
    let _config = opscope::Config::from_env()?;
    opscope_engine::Kind::from_env()?;
    opscope_cli::check_arguments(std::env::args_os().skip(1).collect())
}
