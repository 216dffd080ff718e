//! Results to standard output, warnings and errors to standard error.

use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use tailsight_report::text::{Page, printable, printable_json};
use tailsight_report::{Arguments, Input, Report};

use crate::arguments::OutputArgs;

/// For a pipe or a file, and the least for a terminal.
const DEFAULT_WIDTH: usize = 80;
/// Longer lines of prose are hard to follow.
const MAX_WIDTH: usize = 110;

pub fn print(report: &impl Report, input: &Input, args: &OutputArgs) -> Result<()> {
    print_suggesting(report, input, args, &Arguments::default())
}

/// For a report that ends with the next command.
pub fn print_suggesting(
    report: &impl Report,
    input: &Input,
    args: &OutputArgs,
    arguments: &Arguments,
) -> Result<()> {
    warn_of(input);
    finish(if args.json { print_json(report) } else { print_text(report, args, arguments) })
}

pub fn print_plain(text: &str) -> Result<()> {
    finish(io::stdout().lock().write_all(text.as_bytes()))
}

pub fn warn_of(input: &Input) {
    input.warnings().iter().for_each(|warning| complain("warning", warning));
}

fn finish(written: io::Result<()>) -> Result<()> {
    match written {
        // `tailsight ... | head` has had what it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

pub fn complain(severity: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{severity}: {}", printable(message));
}

pub fn note(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

fn print_json(report: &impl Report) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{}", printable_json(serde_json::to_string_pretty(report)?))
}

fn print_text(report: &impl Report, args: &OutputArgs, arguments: &Arguments) -> io::Result<()> {
    let columns =
        terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
    let mut page = Page::new(columns.unwrap_or(DEFAULT_WIDTH).clamp(DEFAULT_WIDTH, MAX_WIDTH));
    page.shows_all = args.all;
    page.arguments = arguments.selection();
    report.write_text(&mut page);
    let choice = match args.color {
        clap::ColorChoice::Auto => ColorChoice::Auto,
        clap::ColorChoice::Always => ColorChoice::Always,
        clap::ColorChoice::Never => ColorChoice::Never,
    };
    AutoStream::new(io::stdout().lock(), choice).write_all(page.finish().as_bytes())
}
