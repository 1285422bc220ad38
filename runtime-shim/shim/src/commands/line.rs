//! What a command line names, and which of those names stay out of its key.

use std::{
    borrow::Cow,
    cell::OnceCell,
    env, fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jitcache_drivers::compilers::commands::{Command, LINK, NVCC_TEMPORARY};
use jitcache_flow::{
    Bypass, Reason,
    dependencies::{
        folders::{Folder, Folders, Role, is_plain, mark},
        replace,
    },
};
use memchr::memmem;

use crate::kit::path_of;

/// How deep files of options may name others.
const MAX_DEPTH: usize = 8;
/// The flags that name a folder to search, and those that name a file to read.
const FOLDER_FLAGS: [&str; 8] = [
    "-I",
    "-L",
    "-isystem",
    "-iquote",
    "-idirafter",
    "--include-path",
    "--system-include",
    "--library-path",
];
const FILE_FLAGS: [&str; 3] = ["-include", "-imacros", "--pre-include"];
/// The flags that name the target in a list of headers.
const TARGET_FLAGS: [&str; 2] = ["-MT", "--dependency-target-name"];

/// The names of a command's folders, besides `folder-1` and so on. The last stands for the outputs'
/// names.
pub const TOOLKIT: &str = "toolkit";
const SOURCE: &str = "source";
pub const SOURCE_FILE: &str = "source file";
pub const OUTPUTS: &str = "outputs";

pub struct Line {
    pub command: &'static Command,
    pub program: PathBuf,
    pub arguments: Vec<Vec<u8>>,
    /// The same, with those in files and variables.
    pub options: Vec<Vec<u8>>,
    /// The flag that says what it makes, and the usual suffix of that.
    mode: (&'static str, &'static str),
    pub sources: Vec<PathBuf>,
    /// All that it may write. The first is its result.
    pub outputs: Vec<PathBuf>,
    /// The files that its key holds by their content: sources, files of options, a step's inputs.
    pub given: Vec<PathBuf>,
    contents: OnceCell<Result<Vec<Bytes>, Bypass>>,
    pub folders: Folders,
    /// What its options say besides those folders and the outputs, with a NUL after each.
    pub verbatim: Vec<u8>,
    /// A step's temporary names.
    masks: Vec<Vec<u8>>,
}

impl Line {
    /// `None` unless `arguments` compile one source file, or several into a library.
    pub fn new(command: &'static Command, program: &Path, arguments: Vec<Vec<u8>>) -> Option<Self> {
        let variables = command.options_variables.iter().filter_map(env::var_os);
        let added = variables.flat_map(|text| shlex::bytes::split(text.as_bytes())).flatten();
        let (all, mut files) = (arguments.iter().cloned().chain(added).collect(), Vec::new());
        let options = with_files(command, all, &mut files, 0)?;
        let is_given = |flag: &str| options.iter().any(|it| it == flag.as_bytes());
        let mode = command.modes.iter().rfind(|it| is_given(it.0)).copied().unwrap_or_default();
        let flags = [command.output, command.dependencies, &FILE_FLAGS, &TARGET_FLAGS].concat();
        let named = values(&options, &flags);
        let is_source = |word: &&Vec<u8>| {
            let suffix = path_of(word).extension().unwrap_or_default();
            !word.starts_with(b"-")
                && command.sources.iter().any(|it| suffix == *it)
                && !named.iter().any(|value| ends(value, word))
        };
        let sources =
            Vec::from_iter(options.iter().filter(is_source).map(|it| path_of(it).to_owned()));
        (sources.len() == 1 || (mode.0 == LINK && !sources.is_empty())).then_some(())?;
        let last = |flags| values(&options, flags).pop().map(|it| path_of(it).to_owned());
        let (output, dependencies) = (last(command.output), last(command.dependencies));
        let (program, given) = (program.to_owned(), sources.clone());
        let (outputs, contents, verbatim, masks) = Default::default();
        let folders = Folders::new();
        let mut line = Self {
            command,
            program,
            arguments,
            options,
            mode,
            sources,
            outputs,
            given,
            contents,
            folders,
            verbatim,
            masks,
        };
        line.add_toolkit();
        if command.is_step() {
            line.add_files_of_step(output?);
        } else {
            // The host compiler within nvcc is left alone.
            (!mode.0.is_empty() && line.stem().is_none()).then_some(())?;
            let usual = Path::new(line.sources[0].file_name()?).with_extension(mode.1);
            let output = output.or((mode.0 != LINK).then_some(usual))?;
            line.outputs = vec![output.clone(), dependencies.unwrap_or(output.with_extension("d"))];
            line.given.extend(files);
            line.add_folders();
        }
        Some(line)
    }

    fn add_toolkit(&mut self) {
        let is_inside = |top: &&Path| {
            let both = self.program.canonicalize().ok().zip(top.canonicalize().ok());
            both.is_some_and(|(program, top)| program.starts_with(top))
        };
        let top = self.program.parent().filter(|it| it.ends_with("bin")).and_then(Path::parent);
        if let Some(top) = top.filter(|top| Folders::is_movable(top)).filter(is_inside) {
            self.folders.add(TOOLKIT, top, Role::Installation);
        }
    }

    fn add_files_of_step(&mut self, output: PathBuf) {
        self.outputs.push(output);
        let all = self.arguments.iter().filter(|word| nvcc_stem(word).is_some());
        for path in all.map(|word| path_of(word)).filter(|path| path.is_absolute()) {
            if !self.given.iter().chain(&self.outputs).any(|known| known == path) {
                let is_input = path.metadata().is_ok_and(|found| found.len() > 0);
                if is_input { &mut self.given } else { &mut self.outputs }.push(path.into());
            }
        }
        let temporary =
            [&self.sources[0], &self.outputs[0]].into_iter().filter(|it| is_temporary(it));
        let temporary = temporary.map(|path| path.as_os_str().as_bytes());
        self.masks = temporary.chain(self.stem()).map(Vec::from).collect();
        self.verbatim = self.options.join(&0);
    }

    fn add_folders(&mut self) {
        let (searched, read) = (
            values(&self.options, &FOLDER_FLAGS),
            values(&self.options, &[&FILE_FLAGS, self.command.options_file].concat()),
        );
        let mut folders = self.folders.clone();
        let source =
            self.sources[0].parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
        let is_movable = Folders::is_movable(source);
        folders.add(SOURCE, source, if is_movable { Role::Searched } else { Role::Named });
        folders.add(SOURCE_FILE, &self.sources[0], Role::Named);
        let mut verbatim = Vec::new();
        for (index, word) in self.options.iter().enumerate() {
            let value = |values: &[&[u8]]| {
                values.iter().find(|it| ends(it, word)).map(|it| path_of(it).to_owned())
            };
            let file =
                value(&read).or_else(|| self.given.iter().find(|it| *it == path_of(word)).cloned());
            let folder = value(&searched).or_else(|| Some(file?.parent()?.to_owned()));
            // Without any final slashes.
            let folder = folder
                .map(|it| it.components().as_path().to_owned())
                .filter(|it| Folders::is_movable(it));
            let rest = match folder {
                _ if self.output_named_by(index).is_some() => &[][..],
                Some(folder) => {
                    let holds = |it: &Folder| {
                        it.path.as_os_str() == folder
                            || (it.role == Role::Installation && folder.starts_with(&it.path))
                    };
                    if !folders.movable().any(holds) {
                        folders.add(
                            &format!("folder-{}", folders.movable().count()),
                            &folder,
                            Role::Searched,
                        );
                    }
                    &[]
                }
                None => word,
            };
            verbatim.extend(rest.iter().chain(&[0]));
        }
        folders.add(OUTPUTS, format!("{:?}", self.outputs).as_ref(), Role::Named);
        (self.folders, self.verbatim) = (folders, verbatim);
    }

    /// The output that the argument with this index ends in, if the key leaves its name out.
    fn output_named_by(&self, index: usize) -> Option<usize> {
        // That folder goes before a relative name.
        let word = self
            .arguments
            .get(index)
            .filter(|_| values(&self.options, &["-odir", "--output-directory"]).is_empty())?;
        let flags = [self.command.output, self.command.dependencies, &TARGET_FLAGS].concat();
        let value = values(&self.arguments, &flags).into_iter().find(|value| ends(value, word))?;
        // Each compiler has its own way to quote a target.
        let is_quoted = self.lists_headers() && !value.iter().all(|it| is_plain(it) || *it == b'/');
        self.outputs.iter().position(|it| it.as_os_str().as_bytes() == value && !is_quoted)
    }

    fn lists_headers(&self) -> bool {
        self.options.iter().any(|it| {
            it.starts_with(b"-M")
                || memmem::find(it, b"-dependenc").is_some()
                || memmem::find(it, b",-M").is_some()
        })
    }

    /// Whether a list of headers has the result as its target, under a name that is not in the key.
    pub fn hides_target(&self) -> bool {
        let result = self.outputs[0].as_os_str().as_bytes();
        let is_other = |word: &Vec<u8>| {
            word.starts_with(b"-MQ") || (word.starts_with(b"-MT") && word.len() > 3)
        };
        (0..self.arguments.len()).any(|index| self.output_named_by(index) == Some(0))
            && values(&self.options, &TARGET_FLAGS).iter().all(|it| *it == result)
            && !self.options.iter().any(is_other)
    }

    pub fn is_link(&self) -> bool {
        self.mode.0 == LINK
    }

    /// Whether its result is an object or a library for the host.
    pub fn makes_host_code(&self) -> bool {
        self.is_link() || self.mode.1 == "o"
    }

    /// Those of the given files, as they were when first asked for.
    pub fn contents(&self) -> Result<&[Bytes], Bypass> {
        let read = |path: &PathBuf| {
            // Reading a pipe would take its bytes from the compiler.
            let content = path.is_file().then(|| fs::read(path).ok()).flatten();
            let unknown = || format!("{} is no regular file that can be read", path.display());
            content.map(Bytes::from).ok_or_else(|| Reason::FilesUnknown.because(unknown()))
        };
        let all = self.contents.get_or_init(|| self.given.iter().map(read).collect());
        all.as_deref().map_err(Bypass::clone)
    }

    /// The arguments as the key holds them.
    pub fn keyed(&self) -> impl Iterator<Item = Vec<u8>> {
        self.arguments.iter().enumerate().map(|(index, word)| match self.output_named_by(index) {
            Some(output) if !self.command.is_step() => {
                let flag = &word[..word.len() - self.outputs[output].as_os_str().len()];
                [flag, &mark(&format!("output-{output}"))].concat()
            }
            _ if self.command.is_step() => self.mask(word),
            _ => self.folders.hide(word),
        })
    }

    fn stem(&self) -> Option<&[u8]> {
        self.arguments.iter().find_map(|word| nvcc_stem(word))
    }

    /// A step's text without its temporary names. It must hold no NUL.
    pub fn mask(&self, text: &[u8]) -> Vec<u8> {
        let masks = self.masks.iter().zip(b'0'..);
        masks.fold(text.to_vec(), |text, (mask, number)| replace(&text, mask, &[0, number]))
    }

    /// Such a text as this step would have written it.
    pub fn unmask(&self, text: &[u8]) -> Vec<u8> {
        let masks = self.masks.iter().zip(b'0'..);
        masks.fold(text.to_vec(), |text, (mask, number)| replace(&text, &[0, number], mask))
    }

    /// A step's input as the key holds it.
    pub fn without_stem<'c>(&self, content: &'c [u8]) -> Cow<'c, [u8]> {
        let stem = self.stem().filter(|it| memmem::find(content, it).is_some());
        let stem = stem.filter(|_| memchr::memchr(0, content).is_none());
        stem.map_or(content.into(), |stem| replace(content, stem, &[0]).into())
    }
}

/// Whether `value` is the very end of `word`, and not only equal to it.
fn ends(value: &[u8], word: &[u8]) -> bool {
    !value.is_empty() && value.as_ptr_range().end == word.as_ptr_range().end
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

/// What each of these flags is given, in the next word or after `=`. A folder may follow at once.
fn values<'a>(words: &'a [Vec<u8>], flags: &[&str]) -> Vec<&'a [u8]> {
    let value = |(index, word): (usize, &'a Vec<u8>)| {
        flags.iter().find_map(|flag| match word.strip_prefix(flag.as_bytes())? {
            [] => words.get(index + 1).map(Vec::as_slice),
            [b'=', rest @ ..] => Some(rest),
            rest @ [b'/', ..] if FOLDER_FLAGS.contains(flag) => Some(rest),
            _ => None,
        })
    };
    words.iter().enumerate().filter_map(value).collect()
}

/// Adds the words in the files of options that `words` name, and notes those `files`.
fn with_files(
    command: &Command,
    mut words: Vec<Vec<u8>>,
    files: &mut Vec<PathBuf>,
    depth: usize,
) -> Option<Vec<Vec<u8>>> {
    let lists = values(&words, command.options_file).into_iter();
    let named = lists.flat_map(|list| list.split(|&byte| byte == b','));
    let mut more = Vec::new();
    for file in named.chain(words.iter().filter_map(|word| word.strip_prefix(b"@"))) {
        // Reading a pipe would take its text from the compiler.
        let file = Some(path_of(file)).filter(|it| it.is_file() && depth < MAX_DEPTH)?;
        let text = replace(&fs::read(file).ok()?, b"\r\n", b"\n");
        more.extend(with_files(command, shlex::bytes::split(&text)?, files, depth + 1)?);
        files.push(file.into());
    }
    words.extend(more);
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(text: &str) -> Option<Line> {
        let mut words = shlex::bytes::split(text.as_bytes())?;
        let program = path_of(&words.remove(0)).to_owned();
        Line::new(Command::of(&program, &words)?, &program, words)
    }

    #[test]
    fn a_command_names_its_files() {
        for (text, expected) in [
            ("nvcc -c src/k.cu", Some("src/k.cu k.o k.d")),
            ("nvcc -MD -MF a.d -dc k.cu -o out/k.cu.o", Some("k.cu out/k.cu.o a.d")),
            ("nvcc --cubin --output-file=a k.cu -include b.c", Some("k.cu a a.d")),
            ("c++ -DTORCH_EXTENSION_NAME=x -c a.cpp", Some("a.cpp a.o a.d")),
            ("g++ -shared -o x.so a.c b.cc -I/p/tvm_ffi/include", Some("a.c b.cc x.so x.d")),
            ("ocloc -output a.out -file a.spv -output_no_suffix", Some("a.spv a.out")),
            ("c++ -c a.cpp", None),
            ("c++ -shared a.o -o x.so -I/p/tvm_ffi/include", None),
            ("ptxas --version", None),
            ("nvcc k.cu -o program", None),
            ("nvcc -c a.cu b.cu", None),
        ] {
            let files = line(text).map(|it| [it.sources, it.outputs].concat());
            let expected = expected.map(|it| Vec::from_iter(it.split(' ').map(PathBuf::from)));
            assert_eq!(files, expected, "{text}");
        }
    }

    #[test]
    fn the_key_has_no_folder_to_search_and_no_output() {
        for (text, keyed, verbatim) in [
            (
                "/w/k.cu -I/w -I '/v v/' -o /w/k.o",
                "|source|/k.cu -I|source| -I |folder-1|/ -o |output-0|",
                "-I -o",
            ),
            (
                "k.cu -isystem=/w/a -I/w -include /v/x.h",
                "k.cu -isystem=|folder-0| -I|folder-1| -include |folder-2|/x.h",
                "k.cu -include",
            ),
            (
                "k.cu -Iinc -I/usr/include/x -I/a,/b",
                "k.cu -Iinc -I/usr/include/x -I/a,/b",
                "k.cu -Iinc -I/usr/include/x -I/a,/b",
            ),
            ("/w/k.cu -DX=/w/c", "|source|/k.cu -DX=|source|/c", "-DX=/w/c"),
            (
                "k.cu -MD -MT a -MF b -o a",
                "k.cu -MD -MT |output-0| -MF |output-1| -o |output-0|",
                "k.cu -MD -MT -MF -o",
            ),
            ("k.cu -odir d -o a", "k.cu -odir d -o a", "k.cu -odir d -o a"),
            ("k.cu -MD -o 'a b'", "k.cu -MD -o a b", "k.cu -MD -o a b"),
        ] {
            let line = line(&format!("nvcc -c {text}")).unwrap();
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let all = text(&Vec::from_iter(line.keyed().skip(1)).join(&b' '));
            assert_eq!(all.replace('\0', "|"), keyed);
            let rest = line.verbatim.split(|&byte| byte == 0).skip(1).filter(|it| !it.is_empty());
            assert_eq!(Vec::from_iter(rest.map(text)).join(" "), verbatim);
        }
    }
}
