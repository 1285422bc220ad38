//! A command's files and streams, as an artifact. Its binary is the command's result.

use std::{
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jitcache_flow::{Artifact, Bypass, Reason, Ticket, observe::tree::Work, parts};

use super::{child::Streams, judge, line::Line};
use crate::rtc::folders::is_in_code;

const STREAMS: [&str; 2] = ["standard output", "standard error"];

/// What decides the language and the characters of messages.
const LOCALE: [&str; 5] = ["LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES"];

fn part_of_output(index: usize) -> String {
    format!("output {index}")
}

pub fn store(
    ticket: Ticket<'_>,
    work: Result<Work, Bypass>,
    line: &Line,
    streams: io::Result<Streams>,
) {
    let capture = |mut work: Work| {
        let streams = streams.map_err(|error| Reason::Unobserved.because(error))?;
        let mut take = |path: &PathBuf| {
            let content = work.outputs.remove(path).then(|| fs::read(path)).transpose();
            content.map_err(|error| Reason::NoBinary.because(error))
        };
        let missing = || Reason::NoBinary.because(line.outputs[0].display());
        let mut artifact = Artifact::new(take(&line.outputs[0])?.ok_or_else(missing)?);
        let mut texts = Vec::from_iter(STREAMS.map(String::from).into_iter().zip(streams.clone()));
        for (index, path) in line.outputs.iter().enumerate().skip(1) {
            texts.extend(take(path)?.map(|text| (part_of_output(index), text)));
        }
        if let Some(other) = work.outputs.first() {
            return Err(Reason::SideEffect.because(format_args!("it writes {}", other.display())));
        }
        for (name, text) in texts {
            if text.contains(&0) {
                return Err(Reason::SideEffect.because(format_args!("its {name} is no text")));
            }
            artifact.set(name, line.hide(&text));
        }
        if streams.iter().any(|text| !text.is_empty()) {
            LOCALE.iter().for_each(|name| work.observations.variable(name.as_ref()));
        }
        Ok((artifact, work.observations))
    };
    match work.and_then(capture) {
        Ok((artifact, observations)) => {
            let base = line.base.as_deref();
            let base = base.map(|base| (base, may_hold(base, line, artifact.binary())));
            ticket.store_command(artifact, observations, base, judge::of_results);
        }
        Err(bypass) => ticket.bypass(bypass),
    }
}

/// Only PTX and a cubin show whether a path, or a hash of it, has reached them.
fn may_hold(base: &Path, line: &Line, code: &[u8]) -> bool {
    let is_open = |flag: &Vec<u8>| {
        [&b"ptx"[..], b"cubin"]
            .iter()
            .any(|it| flag.strip_suffix(*it).is_some_and(|dashes| matches!(dashes, b"-" | b"--")))
    };
    !line.options.iter().any(is_open)
        || is_in_code(base.as_os_str().as_bytes(), code)
        || judge::has_module_id(code)
}

/// Does what the command would have done, and returns the files that it made. `None` is an artifact
/// that is not a command's.
pub fn restore(artifact: &Artifact, line: &Line) -> Option<io::Result<Vec<PathBuf>>> {
    let streams = [artifact.part(STREAMS[0])?, artifact.part(STREAMS[1])?];
    let write = |path: &PathBuf, content: &[u8]| {
        // The compiler would write through a link, and would make no folder.
        let folder = path.parent().map(|it| Path::new(".").join(it)).filter(|it| it.is_dir());
        let is_plain = path.symlink_metadata().map_or(true, |found| found.is_file());
        let name = path.file_name().and_then(|name| name.to_str()).filter(|_| is_plain);
        let (folder, name) = folder.zip(name).ok_or(io::ErrorKind::InvalidInput)?;
        parts::write(&folder, name, 0o666, content).map(|()| path.clone())
    };
    let texts = line.outputs.iter().enumerate().filter_map(|(index, path)| {
        Some(write(path, &line.show(artifact.part(&part_of_output(index))?)))
    });
    let result = std::iter::once_with(|| write(&line.outputs[0], artifact.binary()));
    Some(texts.chain(result).collect::<io::Result<_>>().inspect(|_| {
        (1..)
            .zip(streams)
            .for_each(|(number, text)| super::child::pass_on(number, &line.show(text)));
    }))
}
