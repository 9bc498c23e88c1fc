//! The command line, and the environment variables that stand in for it.

use std::env;
use std::error::Error;
use std::num::NonZero;
use std::path::PathBuf;

use lexopt::Arg::{Long, Short, Value};
use opscope::Config;
use opscope_engine::Kind;

pub const DEFAULT_EPOCHS: u32 = 10;

pub const HELP: &str = "\
Trains a small network on generated data, prints its profile and writes a trace.

Usage: train [OPTIONS]

  --engine naive|threaded  where operators run [default: OPSCOPE_ENGINE, or threaded]
  --trace PATH             .json, .json.gz or .opscope [default: OPSCOPE_TRACE, or trace.json]
  --report PATH            also save the report: .json, .csv or .txt [default: OPSCOPE_REPORT]
  --epochs N               passes over the data [default: 10]
  --slow-matmul PERCENT    make matmul do this much more work, to try `opscope diff`
  -h, --help               print this help
";

pub enum Command {
    Help,
    Train(Options),
}

pub struct Options {
    pub engine: Kind,
    pub trace: PathBuf,
    pub report: Option<PathBuf>,
    pub epochs: NonZero<u32>,
    pub slow_matmul: u16,
}

impl Options {
    /// The `OPSCOPE_*` variables, with the command line on top.
    pub fn config(&self) -> Result<Config, opscope::Error> {
        let config = Config::from_env()?.trace(&self.trace);
        Ok(match &self.report {
            Some(path) => config.report(path),
            None => config,
        })
    }
}

pub fn parse() -> Result<Command, Box<dyn Error>> {
    let (mut engine, mut trace, mut report) = (None, None, None);
    let mut epochs = const { NonZero::new(DEFAULT_EPOCHS).unwrap() };
    let mut slow_matmul = 0;
    let mut parser = lexopt::Parser::from_env();
    while let Some(argument) = parser.next()? {
        match argument {
            Long("engine") => engine = Some(parser.value()?.to_string_lossy().parse()?),
            Long("trace") => trace = Some(parser.value()?),
            Long("report") => report = Some(parser.value()?.into()),
            Long("epochs") => {
                let value = parser.value()?;
                epochs = value.to_string_lossy().parse().map_err(|_| {
                    format!("invalid --epochs {value:?}: expected a whole number from 1")
                })?;
            }
            Long("slow-matmul") => {
                let value = parser.value()?;
                slow_matmul = value.to_string_lossy().parse().map_err(|_| {
                    format!("invalid --slow-matmul {value:?}: expected a whole number, such as 30")
                })?;
            }
            Short('h') | Long("help") => return Ok(Command::Help),
            Long(name) => return Err(unknown(&format!("--{name}"))),
            Short(name) => return Err(unknown(&format!("-{name}"))),
            Value(value) => return Err(unknown(&value.to_string_lossy())),
        }
    }
    let trace = trace.or_else(|| env::var_os("OPSCOPE_TRACE").filter(|path| !path.is_empty()));
    Ok(Command::Train(Options {
        engine: engine.map_or_else(Kind::from_env, Ok)?,
        trace: trace.map_or_else(|| "trace.json".into(), PathBuf::from),
        report,
        epochs,
        slow_matmul,
    }))
}

fn unknown(argument: &str) -> Box<dyn Error> {
    format!("unknown argument {argument:?}: --help lists the options").into()
}
