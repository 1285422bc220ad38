//! A command's files and streams, as an artifact. Its binary is the command's result.

use std::{
    borrow::Cow,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use jitcache_flow::{
    Artifact, Bypass, Observations, Reason, Ticket,
    dependencies::{
        Context, Placement,
        folders::{mark, occurrences},
        replace,
    },
    observe::tree::Work,
};
use memchr::memmem;

use super::{
    child::{self, Streams},
    judge,
    key::refuse_native,
    line::{Line, OUTPUTS},
    module_id, outputs, ties,
};
use crate::kit::path_of;

const STREAMS: [&str; 2] = ["standard output", "standard error"];
/// The part with the start of the module id that the result holds.
const MODULE_ID: &str = "module id";
/// Stands for the result's name in a list of headers.
const TARGET: &str = "target";

/// What decides the language and the characters of messages.
const LOCALE: [&str; 5] = ["LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES"];

fn part_of_output(index: usize) -> String {
    format!("output {index}")
}

/// A path as make reads it.
fn for_make(path: &[u8]) -> Vec<u8> {
    replace(path, b" ", b"\\ ")
}

pub fn store(
    ticket: Ticket<'_>,
    work: Result<Work, Bypass>,
    line: &Line,
    streams: io::Result<Streams>,
) {
    let streams = streams.map_err(|error| Reason::Unobserved.because(error));
    match work.and_then(|work| capture(work, line, streams?)) {
        Ok((artifact, observations)) => {
            let judge = |cached: &Artifact, fresh: &Artifact| {
                judge::of_results(&own_result(cached, line), fresh.binary())
            };
            ticket.store_judging(artifact, observations, judge);
        }
        Err(bypass) => ticket.bypass(bypass),
    }
}

fn capture(
    mut work: Work,
    line: &Line,
    streams: Streams,
) -> Result<(Artifact, Observations), Bypass> {
    let mut take = |path: &PathBuf| {
        let content = work.outputs.remove(path).then(|| fs::read(path)).transpose();
        content.map_err(|error| Reason::NoBinary.because(error))
    };
    let missing = || Reason::NoBinary.because(line.outputs[0].display());
    let mut artifact = Artifact::new(take(&line.outputs[0])?.ok_or_else(missing)?);
    let files = line.outputs[1..].iter().map(take).collect::<Result<Vec<_>, _>>()?;
    if let Some(other) = work.outputs.first() {
        return Err(Reason::SideEffect.because(format_args!("it writes {}", other.display())));
    }
    if streams.iter().chain(files.iter().flatten()).any(|text| text.contains(&0)) {
        return Err(Reason::SideEffect.because("it writes more than its result that is no text"));
    }
    let placement = place(&mut work, line)?;
    let mut ties = ties::of(line, &work, &placement, artifact.binary());
    for (name, text) in STREAMS.into_iter().zip(&streams) {
        let names =
            |path: &PathBuf| occurrences(text, path.as_os_str().as_bytes()).next().is_some();
        if line.command.is_step() {
            artifact.set(name, line.mask(text));
        } else {
            ties.extend(line.outputs.iter().any(names).then_some((Some(OUTPUTS), "a message")));
            let hidden = placement.hide(text, <[u8]>::to_vec);
            ties.extend(
                placement.folders_in(&hidden).into_iter().map(|it| (Some(it), "a message")),
            );
            artifact.set(name, hidden);
        }
    }
    for (index, text) in (1..).zip(files).filter_map(|(index, text)| Some((index, text?))) {
        let result = line.outputs[0].as_os_str().as_bytes();
        let rest = text.strip_prefix(result).filter(|it| it.trim_ascii_start().starts_with(b":"));
        let hidden = match rest.filter(|_| line.hides_target()) {
            _ if line.command.is_step() => line.mask(&text),
            Some(rest) => [mark(TARGET), placement.hide(rest, for_make)].concat(),
            None => {
                ties.push((Some(OUTPUTS), "the target in its list of headers"));
                placement.hide(&text, for_make)
            }
        };
        artifact.set(part_of_output(index), hidden);
    }
    if !line.command.is_step()
        && !line.makes_host_code()
        && judge::device_code(artifact.binary()).is_empty()
    {
        artifact.set(MODULE_ID, module_id::start_for(&line.sources[0]));
    }
    if streams.iter().any(|text| !text.is_empty()) {
        // As under `-v`.
        let prints = |name: &&str| {
            streams.iter().any(|it| memmem::find(it, format!("{name}=").as_bytes()).is_some())
        };
        let printed = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter(prints);
        LOCALE
            .into_iter()
            .chain(printed)
            .for_each(|name| work.observations.variable(name.as_ref()));
    }
    for (name, cause) in ties {
        let folders =
            line.folders.all().iter().filter(|it| name.is_none_or(|name| it.name == name));
        folders.for_each(|folder| work.observations.tie(&folder.name, cause));
    }
    Ok((artifact, work.observations))
}

/// Options also reach its programs by variables and by files, some of which name folders.
fn place(work: &mut Work, line: &Line) -> Result<Arc<Placement>, Bypass> {
    let read = |suffixes: &[&str], named: Vec<&Path>| {
        let has_suffix = |path: &&Path| {
            suffixes.iter().any(|it| path.extension().or(path.file_name()) == Some(it.as_ref()))
        };
        let files = work.observations.paths().filter(has_suffix).chain(named);
        let files = files.filter(|path| path.is_file() && !line.given.iter().any(|it| it == path));
        Vec::from_iter(files.filter_map(|path| fs::read(path).ok()))
    };
    let lists = work.arguments.iter().filter_map(|it| it.strip_prefix(b"@")).map(path_of);
    // What GCC's rules and nvcc's add shows in the arguments of the programs that they start.
    let (options, rules) =
        (read(&["cfg"], lists.collect()), read(&["profile", "specs", "spec"], Vec::new()));
    let verbatim = [line.verbatim.clone(), options.join(&0), rules.join(&0)].join(&0);
    work.arguments.extend(options);
    let values = work.observations.values().map(OsStrExt::as_bytes);
    refuse_native(work.arguments.iter().map(Vec::as_slice).chain(values))?;
    let sources = line.given.iter().cloned().zip(line.contents()?.iter().cloned());
    // A step's input includes nothing.
    let sources =
        Vec::from_iter(sources.take(if line.command.is_step() { 0 } else { line.sources.len() }));
    let context = Context {
        folders: &line.folders,
        sources: &sources,
        verbatim: &verbatim,
        programs: &work.programs,
    };
    Ok(work.observations.place(&context))
}

/// The result, with the module id that this caller's source has.
fn own_result<'a>(artifact: &'a Artifact, line: &Line) -> Cow<'a, [u8]> {
    let ids =
        artifact.part(MODULE_ID).map(|stored| (stored, module_id::start_for(&line.sources[0])));
    match ids.filter(|(stored, own)| *stored != own && stored.len() == own.len()) {
        Some((stored, own)) => replace(artifact.binary(), stored, &own).into(),
        None => artifact.binary()[..].into(),
    }
}

/// Does what the command would have done, and returns the files that it made. `None` is an artifact
/// that is not this command's.
pub fn restore(artifact: &Artifact, line: &Line) -> Option<io::Result<Vec<PathBuf>>> {
    let show = |text: &[u8], spell: fn(&[u8]) -> Vec<u8>| match text.strip_prefix(&mark(TARGET)[..])
    {
        _ if line.command.is_step() => Some(line.unmask(text)),
        Some(rest) => Some(
            [line.outputs[0].as_os_str().as_bytes(), &line.folders.show(rest, spell)?].concat(),
        ),
        None => line.folders.show(text, spell),
    };
    let [out, error] = STREAMS.map(|name| show(artifact.part(name)?, <[u8]>::to_vec));
    let streams = [out?, error?];
    let mut files = Vec::new();
    for index in 1..line.outputs.len() {
        if let Some(text) = artifact.part(&part_of_output(index)) {
            files.push((index, Cow::from(show(text, for_make)?)));
        }
    }
    files.push((0, own_result(artifact, line)));
    let write = |(index, content): (usize, Cow<'_, [u8]>)| {
        outputs::write(line, index, &content).map(|()| line.outputs[index].clone())
    };
    let made = files.into_iter().map(write).collect::<io::Result<_>>();
    Some(
        made.inspect(|_| {
            (1..).zip(streams).for_each(|(number, text)| child::pass_on(number, &text))
        }),
    )
}
