//! Reads any number of files into one set of tables and one stream of records.

use std::io::Read;

use anyhow::Result;

use super::arguments::ArgumentReader;
use super::chrome::ChromeFile;
use super::context::{Context, Options, Sink};
use super::import::Importer;
use super::json::{self, Content, Event, Visitor};
use super::native;
use super::source::{Decoded, decoded};
use super::tables::Tables;

/// How one file is read.
#[derive(Default)]
pub struct File<'a> {
    /// Added to the file's times, it puts them on the timeline.
    pub shift: i64,
    /// What its warnings call it, if they must.
    pub name: Option<&'a str>,
}

/// Files come in groups. Those of one group are of the same processes, and their ids mean the same.
pub struct Reader<'a> {
    context: Context<'a>,
    importer: Importer,
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options, sink: &'a mut dyn Sink) -> Self {
        Self { context: Context::new(options, sink), importer: Importer::default() }
    }

    pub fn draws(&self) -> bool {
        self.context.draws()
    }

    /// Says that two tools have traced this process, in the files of the group that is about to be read.
    pub fn share_process(&mut self, pid: &str) {
        let process = self.context.process(pid);
        self.context.tables.processes[process as usize].is_shared = true;
    }

    /// Reads a trace. If the file is a report, it gives that report's text instead.
    pub fn file(&mut self, bytes: impl Read, file: &File<'_>) -> Result<Option<String>> {
        self.context.window = self.context.options.window;
        let warnings = match decoded(bytes)? {
            Decoded::Native(bytes) => {
                native::read(&mut self.context, &mut self.importer, bytes, file.shift)?
            }
            Decoded::Text(text) => {
                let mut chrome = ChromeFile::new(&mut self.context, &mut self.importer, file.shift);
                match json::read(text, &mut chrome, false)? {
                    Content::Report(text) => return Ok(Some(text)),
                    Content::Trace(warnings) => chrome.finish().map(|()| warnings)?,
                }
            }
        };
        for warning in warnings {
            self.context.tables.warnings.push(match file.name {
                Some(name) => warning.in_file(name),
                None => warning,
            });
        }
        Ok(None)
    }

    /// Reads the events that `feed` gives, as those of one file.
    pub fn events(&mut self, feed: impl FnOnce(&mut dyn Visitor) -> Result<()>) -> Result<()> {
        let mut chrome = ChromeFile::new(&mut self.context, &mut self.importer, 0);
        feed(&mut chrome)?;
        chrome.finish()
    }

    /// `label` is added to the names of other tools' processes in a drawing.
    pub fn end_group(&mut self, label: Option<&str>) -> Result<()> {
        let next = Importer::from_process(self.context.tables.processes.len());
        std::mem::replace(&mut self.importer, next).finish(&mut self.context, label)?;
        self.context.begin_namespace();
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Tables, ArgumentReader)> {
        self.end_group(None)?;
        let Context { mut tables, arguments, splitter, .. } = self.context;
        tables.warnings.extend(splitter.warnings());
        Ok((tables, arguments.into_reader()?))
    }
}

/// Gives the first bad event or byte in a Chrome trace as an error.
pub fn check_strictly(bytes: impl Read) -> Result<()> {
    struct Nothing;
    impl Visitor for Nothing {
        fn event(&mut self, _: &Event<'_>) -> Result<()> {
            Ok(())
        }
    }
    if let Decoded::Text(text) = decoded(bytes)? {
        json::read(text, &mut Nothing, true)?;
    }
    Ok(())
}
