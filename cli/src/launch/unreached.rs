//! Notices a Python that runs a framework without our package, which nothing in it could report.

use std::{
    collections::BTreeSet,
    fs,
    path::Path,
    process,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use super::python;

/// A native module of each framework, as it lies in `site-packages`.
const MODULES: [&str; 3] = ["/triton/_C/libtriton.", "/torch/_C.", "/jaxlib/"];

/// Looks at this process's descendants until it is dropped.
pub struct Watch(Arc<Mutex<BTreeSet<u32>>>);

impl Watch {
    pub fn start() -> Self {
        let found = Arc::<Mutex<BTreeSet<u32>>>::default();
        let (shared, start) = (Arc::downgrade(&found), Instant::now());
        let watch = move || {
            loop {
                // A framework takes longer than this to load, and a long job is seldom asked.
                let pause = start.elapsed() / 20;
                thread::sleep(pause.clamp(Duration::from_millis(50), Duration::from_secs(5)));
                let Some(found) = shared.upgrade() else { return };
                let mut processes = children(process::id());
                while let Some(id) = processes.pop() {
                    match is_unreached(id) {
                        Some(true) => _ = lock(&found).insert(id),
                        _ => processes.extend(children(id)),
                    }
                }
            }
        };
        // `supervise` takes the signals.
        _ = jitcache_client::without_signals(|thread| thread.spawn(watch));
        Self(found)
    }

    pub fn count(&self) -> u64 {
        lock(&self.0).len() as u64
    }
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn children(id: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    Vec::from_iter(lists).join(" ").split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

fn is_unreached(id: u32) -> Option<bool> {
    let read = |name| {
        let bytes = fs::read(format!("/proc/{id}/{name}")).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let (variables, words) = (read("environ")?, read("cmdline")?);
    let value =
        |name| variables.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    // Programs that set their title overwrite their variables, and then nothing is known.
    value(python::LIBRARY)?;
    let flags = flags(words.split('\0').skip(1));
    let mut path = value("PYTHONPATH").unwrap_or_default().split(':');
    if path.any(|entry| Path::new(entry).ends_with(python::FOLDER))
        && !flags.contains(['I', 'E', 'S'])
    {
        return Some(false);
    }
    let maps = read("maps")?;
    let mut paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let site = paths.find_map(|path| MODULES.iter().find_map(|it| Some(path.split_once(it)?.0)))?;
    Some(flags.contains('S') || !Path::new(site).join("jitcache.pth").exists())
}

/// The letters of the interpreter's own options.
fn flags<'a>(mut words: impl Iterator<Item = &'a str>) -> String {
    let mut flags = String::new();
    while let Some(letters) = words.next().and_then(|word| word.strip_prefix('-')) {
        let (plain, valued) =
            letters.split_at(letters.find(['c', 'm', 'W', 'X']).unwrap_or(letters.len()));
        flags += plain;
        match valued {
            "W" | "X" => _ = words.next(),
            _ if valued.starts_with(['c', 'm']) => break,
            _ => {}
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_interpreters_options_count() {
        for (line, expected) in [
            ("-uI train.py -S", "uI"),
            ("-X importtime -WError -E -m torch -I", "E"),
            ("-Sc import -I", "S"),
            ("train.py -I", ""),
        ] {
            assert_eq!(super::flags(line.split(' ')), expected);
        }
    }
}
