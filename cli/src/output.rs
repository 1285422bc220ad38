//! Text for terminals and JSON for programs. Reports go through here rather than `println!`, which
//! panics when its reader has gone.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Standard output's reader has gone, as after `| head`. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct Closed;

// The flag that every report takes. A doc comment would replace each report's own in its help.
#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<T: serde::Serialize>(
        &self,
        report: &T,
        as_text: impl FnOnce(&T) -> anyhow::Result<()>,
    ) -> anyhow::Result<ExitCode> {
        if self.json { json(report) } else { as_text(report) }.map(|()| ExitCode::SUCCESS)
    }
}

/// Writes `bytes` to standard output as they are.
pub fn raw(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints one line, made [`plain`].
pub fn line(text: impl Display) -> anyhow::Result<()> {
    raw((plain(text) + "\n").as_bytes())
}

/// Prints one line on standard error, made [`plain`], under the command's name.
pub fn warn(text: impl Display) {
    // One write, so that the lines of parallel ranks do not mix.
    let _ = io::stderr().write_all(format!("jitcache: {}\n", plain(text)).as_bytes());
}

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    // serde_json escapes only the ASCII controls. The rest can occur only inside strings.
    let escaped = escape(&serde_json::to_string_pretty(value)?, |c| match c {
        '\n' => c.into(),
        _ => format!("\\u{:04x}", u32::from(c)),
    });
    raw((escaped + "\n").as_bytes())
}

/// Prints rows in aligned columns, each cell made [`plain`]. A heading is just the first row.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> anyhow::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(plain)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN)
    });
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        text += cells.collect::<String>().trim_end();
        text.push('\n');
    }
    raw(text.as_bytes())
}

/// Rows for a [`table`], with `label` beside the first line.
pub fn labelled(label: &str, lines: Vec<String>) -> Vec<[String; 2]> {
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| [label.into(), line]).collect()
}

/// A longer cell pushes its own row out of line, and leaves the others alone.
const WIDEST_COLUMN: usize = 48;

/// `text` with whatever could steer a terminal spelled out, line breaks included.
pub fn plain(text: impl Display) -> String {
    escape(&text.to_string(), |c| c.escape_default().to_string())
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            escaped += &spell(c);
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Such as "1.5 MiB".
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// Such as "12 ms", "3.4 s" or "2h 5m 1s".
pub fn micros(micros: u64) -> String {
    match micros {
        0..1_000_000 => format!("{} ms", micros / 1000),
        1_000_000..60_000_000 => format!("{:.1} s", micros as f64 / 1e6),
        _ => humantime::format_duration(Duration::from_secs(micros / 1_000_000)).to_string(),
    }
}

/// Such as "1 entry" or "2 entries".
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A bar on standard error that counts bytes. It shows only on a terminal, and goes when dropped.
pub fn bytes_bar(label: &'static str, total: u64) -> ProgressBar {
    bar(label, total, "{prefix} [{wide_bar}] {bytes}/{total_bytes}, {eta} left")
}

/// Like [`bytes_bar`], for things.
pub fn count_bar(label: &'static str, total: u64) -> ProgressBar {
    bar(label, total, "{prefix} [{wide_bar}] {pos}/{len}, {eta} left")
}

fn bar(label: &'static str, total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total)
        .with_style(style.progress_chars("=> "))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}
