//! What a command line names, and which of those names stay out of its key.

use std::{
    env, fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use jitcache_drivers::compilers::commands::{Command, NVCC_TEMPORARY};
use jitcache_flow::dependencies::replace;
use memchr::memmem;

use crate::kit::path_of;

/// How deep files of options may name others.
const MAX_DEPTH: usize = 8;
const SEARCH_FLAGS: [&str; 5] = ["-I", "-isystem", "-include", "--include-path", "-MT"];

pub struct Line {
    pub command: &'static Command,
    pub arguments: Vec<Vec<u8>>,
    /// The same, with those in files and variables.
    pub options: Vec<Vec<u8>>,
    pub source: PathBuf,
    /// All that it may write. The first is its result.
    pub outputs: Vec<PathBuf>,
    /// A step's inputs, which its key holds by their content.
    pub given: Vec<PathBuf>,
    /// `JITCACHE_BASEDIR`, for a whole command.
    pub base: Option<PathBuf>,
    /// The texts that differ from one caller to the next.
    masks: Vec<Vec<u8>>,
}

impl Line {
    /// `None` unless `arguments` compile one source file.
    pub fn new(
        command: &'static Command,
        arguments: Vec<Vec<u8>>,
        base: Option<&Path>,
    ) -> Option<Self> {
        let variables = command.options_variables.iter().filter_map(env::var_os);
        let added = variables.flat_map(|text| shlex::bytes::split(text.as_bytes())).flatten();
        let options = with_files(command, arguments.iter().cloned().chain(added).collect(), 0)?;
        let last = |flags| values(&options, flags).pop().map(|it| path_of(it).to_owned());
        let named = [last(command.output), last(command.dependencies)];
        let is_source = |path: &&Path| {
            !path.as_os_str().as_bytes().starts_with(b"-")
                && path.extension().is_some_and(|end| command.sources.iter().any(|it| end == *it))
        };
        let mut sources = options.iter().map(|word| path_of(word)).filter(is_source);
        let source = sources.next().filter(|_| sources.next().is_none())?.to_owned();
        let stem = arguments.iter().find_map(|word| nvcc_stem(word)).map(<[u8]>::to_vec);
        let (mut outputs, mut given, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        let [output, dependencies] = named;
        if command.is_step() {
            outputs.push(output?);
            given.push(source.clone());
            let all = arguments.iter().filter(|word| nvcc_stem(word).is_some());
            for path in all.map(|word| path_of(word)).filter(|path| path.is_absolute()) {
                if !given.iter().chain(&outputs).any(|known| known == path) {
                    let is_input = path.metadata().is_ok_and(|found| found.len() > 0);
                    if is_input { &mut given } else { &mut outputs }.push(path.into());
                }
            }
            let temporary = [&source, &outputs[0]].into_iter().filter(|it| is_temporary(it));
            masks.extend(temporary.map(|path| path.as_os_str().as_bytes().to_vec()));
            masks.extend(stem);
        } else {
            let is_given = |flag: &str| options.iter().any(|it| it == flag.as_bytes());
            // The host compiler within nvcc is left alone.
            let mode =
                command.modes.iter().rfind(|it| is_given(it.0)).filter(|_| stem.is_none())?;
            let output = output.or(Some(Path::new(source.file_name()?).with_extension(mode.1)))?;
            outputs = vec![output.clone(), dependencies.unwrap_or(output.with_extension("d"))];
        }
        let base = base.filter(|_| !command.is_step()).map(Path::to_owned);
        masks.extend(base.iter().map(|base| base.join("").into_os_string().into_vec()));
        Some(Self { command, arguments, options, source, outputs, given, base, masks })
    }

    /// The arguments as the key holds them. A base folder counts where it names no file or folder.
    pub fn keyed(&self) -> impl Iterator<Item = Vec<u8>> {
        let searched = values(&self.arguments, &SEARCH_FLAGS);
        self.arguments.iter().map(move |word| {
            let names_path = word.starts_with(b"-I/")
                || searched.iter().any(|it| it.as_ptr_range().end == word.as_ptr_range().end)
                || self.outputs.iter().chain([&self.source]).any(|it| it == path_of(word));
            if self.base.is_none() || names_path { self.hide(word) } else { word.clone() }
        })
    }

    /// A text as it is stored. It must hold no NUL.
    pub fn hide(&self, text: &[u8]) -> Vec<u8> {
        let masks = self.masks.iter().zip(b'0'..);
        masks.fold(text.to_vec(), |text, (mask, number)| replace(&text, mask, &[0, number]))
    }

    /// A given file's content as the key holds it.
    pub fn keyed_content(&self, content: Vec<u8>) -> Vec<u8> {
        let stem = self.arguments.iter().find_map(|word| nvcc_stem(word));
        stem.filter(|_| !content.contains(&0))
            .map(|it| replace(&content, it, &[0]))
            .unwrap_or(content)
    }

    /// A stored text as this command would have written it.
    pub fn show(&self, text: &[u8]) -> Vec<u8> {
        let masks = self.masks.iter().zip(b'0'..);
        masks.fold(text.to_vec(), |text, (mask, number)| replace(&text, &[0, number], mask))
    }
}

/// The part of a name that nvcc makes up for one run.
pub fn nvcc_stem(text: &[u8]) -> Option<&[u8]> {
    let is_stem = |stem: &&[u8]| {
        stem[NVCC_TEMPORARY.len()..].iter().all(|it| it.is_ascii_hexdigit() || *it == b'_')
    };
    let mut starts = memmem::find_iter(text, NVCC_TEMPORARY);
    starts.find_map(|at| text.get(at..at + NVCC_TEMPORARY.len() + 17).filter(is_stem))
}

fn is_temporary(path: &Path) -> bool {
    path.starts_with(env::temp_dir()) || nvcc_stem(path.as_os_str().as_bytes()).is_some()
}

/// What each of these flags is given, in the next word or after `=`.
fn values<'a>(words: &'a [Vec<u8>], flags: &[&str]) -> Vec<&'a [u8]> {
    let value = |(index, word): (usize, &'a Vec<u8>)| {
        flags.iter().find_map(|flag| match word.strip_prefix(flag.as_bytes())? {
            [] => words.get(index + 1).map(Vec::as_slice),
            [b'=', rest @ ..] => Some(rest),
            _ => None,
        })
    };
    words.iter().enumerate().filter_map(value).collect()
}

/// Adds the words in the files of options that `words` name.
fn with_files(command: &Command, mut words: Vec<Vec<u8>>, depth: usize) -> Option<Vec<Vec<u8>>> {
    let lists = values(&words, command.options_file).into_iter();
    let files = lists.flat_map(|list| list.split(|&byte| byte == b','));
    let mut more = Vec::new();
    for file in files.chain(words.iter().filter_map(|word| word.strip_prefix(b"@"))) {
        // Reading a pipe would take its text from the compiler.
        let file = Some(path_of(file)).filter(|it| it.is_file() && depth < MAX_DEPTH)?;
        let text = replace(&fs::read(file).ok()?, b"\r\n", b"\n");
        more.extend(with_files(command, shlex::bytes::split(&text)?, depth + 1)?);
    }
    words.extend(more);
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str, base: Option<&str>) -> Option<Line> {
        let mut words = text.split(' ');
        let program = Path::new(words.next()?);
        let arguments = Vec::from_iter(words.map(Vec::from));
        Line::new(Command::of(program, &arguments)?, arguments, base.map(Path::new))
    }

    #[test]
    fn a_command_names_its_files() {
        for (text, expected) in [
            ("nvcc -c src/k.cu", Some("src/k.cu k.o k.d")),
            ("nvcc -MD -MF a.d -dc k.cu -o out/k.cu.o", Some("k.cu out/k.cu.o a.d")),
            ("nvcc --cubin --output-file=a k.cu", Some("k.cu a a.d")),
            ("c++ -DTORCH_EXTENSION_NAME=x -c a.cpp", Some("a.cpp a.o a.d")),
            ("ocloc -output a.out -file a.spv -output_no_suffix", Some("a.spv a.out")),
            ("c++ -c a.cpp", None),
            ("ptxas --version", None),
            ("nvcc k.cu -o program", None),
            ("nvcc -c a.cu b.cu", None),
        ] {
            let files = line(text, None).map(|it| [vec![it.source], it.outputs].concat());
            let expected = expected.map(|it| Vec::from_iter(it.split(' ').map(PathBuf::from)));
            assert_eq!(files, expected, "{text}");
        }
    }

    #[test]
    fn the_base_stays_in_the_key_where_it_is_no_path() {
        let line = line("nvcc -ptx /w/k.cu -I/w/a -isystem /w/b -DX=/w/c -o /w/k.ptx", Some("/w"));
        let keyed = Vec::from_iter(line.unwrap().keyed()).join(&b' ');
        assert_eq!(keyed, b"-ptx \x000k.cu -I\x000a -isystem \x000b -DX=/w/c -o \x000k.ptx");
    }
}
