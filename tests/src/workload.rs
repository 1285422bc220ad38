//! Compiles the programs in `tests/workloads/`, once for each content.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{DEADLINE, Run, product};

/// A path in `tests/workloads/`. An absolute path stays as it is.
pub fn source(relative: impl AsRef<Path>) -> PathBuf {
    product::checkout().join("tests/workloads").join(relative)
}

/// `COMPILER SOURCE… ARGUMENT… -o OUTPUT`.
///
/// It is built again when the command, the compiler, a source, a header beside a source or a
/// [`Workload::depends_on`] file changes.
pub struct Workload {
    compiler: OsString,
    sources: Vec<PathBuf>,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    inputs: Vec<PathBuf>,
    name: OsString,
}

impl Workload {
    pub fn new(compiler: impl AsRef<OsStr>, main: impl AsRef<Path>) -> Self {
        let main = source(main);
        Self {
            compiler: compiler.as_ref().into(),
            name: main.file_stem().expect("a source file").into(),
            sources: vec![main],
            arguments: Vec::new(),
            variables: Vec::new(),
            inputs: Vec::new(),
        }
    }

    /// With the system's C compiler, and warnings as errors.
    pub fn c(main: impl AsRef<Path>) -> Self {
        Self::new("cc", main).args(["-O1", "-Wall", "-Wextra", "-Werror", "-pthread"])
    }

    /// With `icpx -fsycl` from the `sycl` part's prefix.
    pub fn sycl(prefix: &Path, main: impl AsRef<Path>) -> Self {
        Self::new(prefix.join("bin/icpx"), main)
            .args(["-fsycl", "-Wall", "-Werror"])
            .env("ICPXCFG", prefix.join("bin/x86_64-conda-linux-gnu-icpx.cfg"))
            .env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display()))
            .library_folder(&prefix.join("lib"))
    }

    pub fn source(mut self, further: impl AsRef<Path>) -> Self {
        self.sources.push(source(further));
        self
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// An argument before all others, as a library that is to be searched first.
    pub fn first(mut self, argument: &str) -> Self {
        self.arguments.insert(0, argument.into());
        self
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    /// Looks for libraries in `folder`, when linking and when running.
    pub fn library_folder(self, folder: &Path) -> Self {
        self.arg("-L").arg(folder).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(folder)
    }

    pub fn depends_on(mut self, file: impl AsRef<Path>) -> Self {
        self.inputs.push(source(file));
        self
    }

    /// The output's file name. By default it is the main source's, without the extension.
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.into();
        self
    }

    /// A shared library of this name.
    pub fn shared(self, name: &str) -> Self {
        self.args(["-shared", "-fPIC"]).named(name)
    }

    /// The output's path. Parallel tests wait for one compile.
    #[track_caller]
    pub fn build(self) -> PathBuf {
        let folder = product::folder().join("workloads").join(self.fingerprint());
        fs::create_dir_all(&folder).unwrap();
        let lock = File::create(folder.join(".lock")).unwrap();
        lock.lock().unwrap();
        let (output, done) = (folder.join(&self.name), folder.join(".done"));
        if !done.exists() {
            let mut compiler = Command::new(&self.compiler);
            compiler.args(&self.sources).args(&self.arguments).arg("-o").arg(&output);
            compiler.envs(self.variables).current_dir(&folder);
            compiler.start().wait_within(4 * DEADLINE).success();
            File::create(done).unwrap();
        }
        output
    }

    #[track_caller]
    fn fingerprint(&self) -> String {
        let mut files = [&self.sources[..], &self.inputs[..]].concat();
        for source in &self.sources {
            let beside = fs::read_dir(source.parent().expect("a file")).into_iter().flatten();
            files.extend(beside.flatten().map(|entry| entry.path()).filter(|path| {
                path.extension().is_some_and(|ending| ending == "h" || ending == "hpp")
            }));
        }
        files.sort();
        let mut hasher = DefaultHasher::new();
        (&self.compiler, &self.arguments, &self.variables, &self.name).hash(&mut hasher);
        fs::metadata(&self.compiler).and_then(|file| file.modified()).ok().hash(&mut hasher);
        for file in files {
            let content = fs::read(&file).unwrap_or_else(|e| panic!("{}: {e}", file.display()));
            (file.file_name(), content).hash(&mut hasher);
        }
        format!("{:016x}", hasher.finish())
    }
}
