//! `opscope top`: the terminal, and the keys. `view` says what is shown.

mod history;
mod tables;
mod view;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use crossterm::event::{self, Event, KeyCode, KeyEventKind, KeyModifiers};
use crossterm::style::{Attribute, Print, SetAttribute};
use crossterm::terminal::{self, Clear, ClearType};
use crossterm::{cursor, execute, queue};

use crate::folder::RunOption;
use crate::output::Output;
use history::History;
use tables::Sort;
use view::{Style, View};

const REFRESH: Duration = Duration::from_secs(1);

/// Watch the processes of a live folder
#[derive(Args)]
#[command(after_help = "\
Up, Down, Page Up, Page Down, Home and End scroll a table, and Tab chooses which. Left and Right sort the operators.
Press q to leave. It only reads the folder, so it also works on a process that is stopped or hung.

Examples:
  OPSCOPE_DIR=/dev/shm/job ./serve &
  opscope top /dev/shm/job")]
pub struct Options {
    /// The folder that the programs were given as OPSCOPE_DIR
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Watch for a second, and print one screen as text. That is the default without a terminal
    #[arg(long)]
    once: bool,
    /// The order of the operators
    #[arg(short, long, value_name = "COLUMN", default_value = "self")]
    sort: Sort,
    #[command(flatten)]
    run: RunOption,
}

pub fn run(options: &Options) -> Result<()> {
    let mut history = History::new(&options.folder, options.run)?;
    if !options.once && io::stdout().is_terminal() {
        return watch(history, View::new(options.sort));
    }
    history.folder.ensure_recorded()?;
    if history.has_living_process() {
        std::thread::sleep(REFRESH);
        history.refresh()?;
    }
    Output::new(None, &[])?.display(view::printed(history.content(options.sort)), false)
}

/// Restores the terminal when it is dropped.
struct FullScreen;

impl FullScreen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let entered = Self;
        execute!(
            io::stdout(),
            terminal::EnterAlternateScreen,
            terminal::DisableLineWrap,
            cursor::Hide
        )?;
        Ok(entered)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        let _ = execute!(
            io::stdout(),
            cursor::Show,
            terminal::EnableLineWrap,
            terminal::LeaveAlternateScreen
        );
        let _ = terminal::disable_raw_mode();
    }
}

fn watch(mut history: History, mut view: View) -> Result<()> {
    let is_told_to_end = Arc::new(AtomicBool::new(false));
    #[cfg(unix)]
    for signal in [signal_hook::consts::SIGTERM, signal_hook::consts::SIGINT] {
        signal_hook::flag::register(signal, Arc::clone(&is_told_to_end))?;
    }
    let (_full_screen, mut due) = (FullScreen::enter()?, Instant::now() + REFRESH);
    while !is_told_to_end.load(Relaxed) {
        if Instant::now() >= due {
            history.refresh()?;
            due = Instant::now() + REFRESH;
        }
        let (notes, tables) = history.content(view.sort);
        let (width, height) =
            terminal::size().ok().filter(|it| it.0 > 0 && it.1 > 0).unwrap_or((80, 24));
        draw(&view.lay_out(&notes, &tables, (width.into(), height.into())))?;
        if event::poll(due.saturating_duration_since(Instant::now()))?
            && let Event::Key(key) = event::read()?
            && key.kind != KeyEventKind::Release
        {
            match (key.code, key.modifiers) {
                (KeyCode::Char('q') | KeyCode::Esc, _) => break,
                (KeyCode::Char('c'), KeyModifiers::CONTROL) => break,
                (code, _) => view.press(code, &tables),
            }
        }
    }
    Ok(())
}

fn draw(lines: &[(Style, String)]) -> io::Result<()> {
    let mut out = Vec::new();
    for ((style, text), row) in lines.iter().zip(0..) {
        let attribute = match style {
            Style::Plain => Attribute::Reset,
            Style::Heading => Attribute::Bold,
            Style::Chosen => Attribute::Reverse,
        };
        queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
        queue!(out, SetAttribute(attribute), Print(text), SetAttribute(Attribute::Reset))?;
    }
    // In one write, so that no half-drawn screen shows.
    io::stdout().write_all(&out).and_then(|()| io::stdout().flush())
}
