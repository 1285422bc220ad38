//! A command's key: its program, the content of its sources, and its options without their folders.

use std::{env, os::unix::ffi::OsStrExt};

use jitcache_drivers::compilers::commands::is_cache;
use jitcache_flow::{
    Bypass, Description, Environment, Facts, KeyFormat, Reason,
    identity::{add_libraries, cpu_features},
};

use super::{child, line::Line, outputs};
use crate::kit::bytes_of;

pub fn describe(line: &Line) -> Result<Description, Bypass> {
    if let Some(cache) = env::current_exe().ok().filter(|file| is_cache(file)) {
        return Err(Reason::Unobserved.because(format_args!("it is the cache {}", cache.display())));
    }
    if line.options.iter().any(|it| it == b"-") {
        return Err(Reason::HiddenInput.because("the command may use a standard stream as a file"));
    }
    refuse_native(line.options.iter().map(Vec::as_slice))?;
    outputs::refuse_unusual(line)?;
    let mut key = Description::default();
    key.require_format(KeyFormat::Verified);
    if let Some(listed) = line.command.table.variables {
        key.environment = Environment::new(listed).facts()?;
    }
    if line.command.is_native {
        key.device.text("features", cpu_features());
    }
    // A compiler finds its parts from the path that it was started by.
    key.compiler.text("program", readable(&line.folders.hide(bytes_of(&line.program))));
    add_libraries(&mut key.compiler, "file", [line.program.clone()])?;
    if line.command.is_step() {
        key.inputs.text("source", line.mask(bytes_of(&line.sources[0])));
    } else {
        let former = key.former_inputs.insert(Facts::default());
        former
            .text("source", bytes_of(&line.sources[0]))
            .text("outputs", line.outputs.len().to_string());
    }
    for (path, content) in line.given.iter().zip(line.contents()?) {
        if line.command.is_step() {
            key.inputs.content("given", line.without_stem(content));
        } else if line.sources.contains(path) {
            // nvcc names symbols after the file that a link leads to.
            let real = path.canonicalize().map_err(|error| Reason::FilesUnknown.because(error))?;
            let name = real.file_name().unwrap_or_default();
            key.inputs.text("source", name.as_bytes()).content("text", content);
        } else {
            key.compile_options.content("options file", line.folders.hide(content));
        }
    }
    key.inputs.text("outputs", line.outputs.len().to_string());
    for option in line.keyed() {
        key.compile_options.options(if line.command.is_step() {
            option
        } else {
            readable(&option)
        });
    }
    if line.options.iter().any(|it| asks_for_debug_information(it)) {
        let all = line.folders.all().iter();
        let mut paths =
            Vec::from_iter(all.map(|it| bytes_of(&it.path)).filter(|it| it.starts_with(b"/")));
        paths.dedup();
        paths.iter().for_each(|path| _ = key.environment.text("debug information names", path));
    }
    key.environment.text("streams", if child::has_one_stream() { "one" } else { "two" });
    Ok(key)
}

/// With `<source>` for a folder's mark. The text's own brackets and backslashes get a backslash.
fn readable(text: &[u8]) -> Vec<u8> {
    let mut brackets = b"<>".iter().cycle();
    let spell = |&byte: &u8| match byte {
        0 => Vec::from_iter(brackets.next().copied()),
        b'<' | b'>' | b'\\' => vec![b'\\', byte],
        _ => vec![byte],
    };
    text.iter().flat_map(spell).collect()
}

/// The words of an option, or of a list that it passes on to another program.
pub fn words(option: &[u8]) -> impl Iterator<Item = &[u8]> {
    option.split(|byte| b"=, \t\r\n\"'\\".contains(byte))
}

pub fn refuse_native<'a>(mut options: impl Iterator<Item = &'a [u8]>) -> Result<(), Bypass> {
    // Intel's name for it, and what GCC hands on to its compiler in its place.
    let others = [&b"-xHost"[..], b"-xhost", b"l1-cache-line-size"];
    let is_native =
        |word: &[u8]| word == b"native" || word.starts_with(b"native+") || others.contains(&word);
    let hidden = || Reason::HiddenInput.because("this machine's processor or GPU decides");
    if options.any(|it| words(it).any(is_native)) { Err(hidden()) } else { Ok(()) }
}

/// Line tables alone, as `-lineinfo` gives, may name the first copy of a source.
pub fn asks_for_debug_information(option: &[u8]) -> bool {
    words(option).any(|word| match word {
        b"-G" | b"--debug" | b"--device-debug" => true,
        _ => {
            word.starts_with(b"-g")
                && ![&b"-g0"[..], b"-gen", b"-gno-"].iter().any(|it| word.starts_with(it))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_counts_however_it_is_quoted() {
        for (option, is_native, is_debug) in [
            ("-arch=native", true, false),
            (r#","-O3","-march=native""#, true, false),
            ("-Xcompiler='-mcpu=native+sve -g3'", true, true),
            ("-Xcompiler=-xHost", true, false),
            ("-G", false, true),
            ("-I/src/native/-g", false, false),
            ("-gencode=arch=compute_90,code=sm_90", false, false),
            ("-generate-line-info", false, false),
            ("-g0", false, false),
        ] {
            assert_eq!(
                refuse_native([option.as_bytes()].into_iter()).is_err(),
                is_native,
                "{option}"
            );
            assert_eq!(asks_for_debug_information(option.as_bytes()), is_debug, "{option}");
        }
    }
}
