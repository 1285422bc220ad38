//! A line on the terminal while a program waits long for a build.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader},
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread::JoinHandle,
    time::{Duration, SystemTime},
};

use indicatif::{ProgressBar, ProgressStyle};
use jitcache_client::without_signals;
use jitcache_flow::events::{PROGRESS, Progress};
use rustix::process::{Pid, test_kill_process};
use tempfile::NamedTempFile;

use crate::{output, summary};

/// A shorter wait is not shown.
const LONG: Duration = Duration::from_secs(2);
const REFRESH: Duration = Duration::from_millis(200);

pub struct Line {
    file: NamedTempFile,
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Line {
    pub fn start() -> anyhow::Result<Self> {
        let (file, (stop, stopped)) = (summary::temporary_file()?, mpsc::channel());
        let mut waits = Waits {
            lines: BufReader::new(file.reopen()?),
            line: Vec::new(),
            open: BTreeMap::new(),
            since: None,
        };
        let show = move || {
            let style = ProgressStyle::with_template("jitcache: {wide_msg}")
                .expect("the template is valid");
            let mut bar: Option<ProgressBar> = None;
            while stopped.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                match waits.text() {
                    Some(text) => bar
                        .get_or_insert_with(|| ProgressBar::no_length().with_style(style.clone()))
                        .set_message(text),
                    None => bar.take().iter().for_each(ProgressBar::finish_and_clear),
                }
            }
            bar.iter().for_each(ProgressBar::finish_and_clear);
        };
        Ok(Self { file, stop, thread: without_signals(|thread| thread.spawn(show))? })
    }

    /// For `Command::envs`.
    pub fn variable(&self) -> [(&'static str, OsString); 1] {
        [(PROGRESS, self.file.path().into())]
    }

    pub fn clear(self) {
        drop(self.stop);
        _ = self.thread.join();
    }
}

struct Waits {
    lines: BufReader<File>,
    /// As much of the next line as has been written.
    line: Vec<u8>,
    /// By their start, process and thread.
    open: BTreeMap<(u64, u32, u32), Progress>,
    /// Since when some build has been open, in microseconds since 1970.
    since: Option<u64>,
}

impl Waits {
    fn text(&mut self) -> Option<String> {
        while self.lines.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            if let Ok(progress) = serde_json::from_slice::<Progress>(&self.line) {
                let id =
                    (progress.place.start_micros, progress.place.process, progress.place.thread);
                _ = if progress.is_over {
                    self.open.remove(&id)
                } else {
                    self.open.insert(id, progress)
                };
            }
            self.line.clear();
        }
        let lives = |process: u32| {
            Pid::from_raw(process.cast_signed()).is_some_and(|it| test_kill_process(it).is_ok())
        };
        self.open.retain(|id, _| lives(id.1));
        let oldest = self.open.values().next();
        self.since = oldest.map(|it| self.since.unwrap_or(it.place.start_micros));
        let time = SystemTime::UNIX_EPOCH
            .elapsed()
            .ok()?
            .checked_sub(Duration::from_micros(self.since?))?;
        let Progress { backend, place, .. } = oldest.filter(|_| time > LONG)?;
        let more = match self.open.len() - 1 {
            0 => String::new(),
            more => format!(", and {more} more"),
        };
        let what = format!("{backend} {}", place.name);
        Some(output::plain(format_args!(
            "waiting {} s for {}{more}",
            time.as_secs(),
            what.trim_end()
        )))
    }
}
