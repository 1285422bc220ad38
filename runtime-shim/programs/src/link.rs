//! Links LLVM bitcode with `llvm-link`, through the cache.

use std::fs;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use jitcache_flow::{Artifact, Build, Bypass, Cache, Description, Reason, identity};

use crate::device_library::LinkTarget;
use crate::error::{Error, Result};

/// The result of [`link_bitcode`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Linked {
    pub bitcode: Vec<u8>,
    /// Whether it came from the cache.
    pub cached: bool,
}

/// Links `inputs` with the `llvm-link` at the path `linker`.
///
/// Their names decide whether only the needed symbols are taken. Only their contents are in the key.
pub fn link_bitcode(
    cache: &Cache,
    linker: &Path,
    target: LinkTarget,
    inputs: &[impl AsRef<Path>],
) -> Result<Linked> {
    let read = |path| fs::read(path).map(|content| (path, content)).map_err(failed("read", path));
    let built = cache.get_or_build(&mut Link {
        linker,
        flag: target.links_only_needed(inputs).then_some("--only-needed"),
        inputs: inputs.iter().map(|path| read(path.as_ref())).collect::<Result<_>>()?,
    });
    Ok(Linked { bitcode: built.result?, cached: built.hit })
}

struct Link<'a> {
    linker: &'a Path,
    flag: Option<&'static str>,
    inputs: Vec<(&'a Path, Vec<u8>)>,
}

impl Link<'_> {
    /// The linker's standard output.
    fn run(&self, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Result<Vec<u8>> {
        let output = prepare(Command::new(self.linker).stdin(Stdio::null())).output();
        let output = output.map_err(failed("run", self.linker))?;
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(_) => Err(Error::Compile(String::from_utf8_lossy(&output.stderr).into())),
            None => Err(Error::Backend(format!("{}: {}", self.linker.display(), output.status))),
        }
    }
}

impl Build for Link<'_> {
    type Output = Vec<u8>;
    type Error = Error;

    fn backend(&self) -> &str {
        "llvm/link"
    }

    fn describe(&self) -> std::result::Result<Description, Bypass> {
        let mut description = Description::default();
        // A distribution's llvm-link is a thin program over libLLVM.
        let linker = self.linker.canonicalize().unwrap_or_else(|_| self.linker.into());
        let mut files =
            identity::files_in(&linker.with_file_name("../lib"), &["libLLVM-", "libLLVM.so"]);
        files.push(linker);
        identity::add_libraries(&mut description.compiler, "llvm-link", files)?;
        let version = self.run(|linker| linker.arg("--version"));
        let version = version.map_err(|error| Reason::UnknownCompiler.because(error))?;
        // Its other lines describe the host.
        for line in
            String::from_utf8_lossy(&version).lines().filter(|line| line.contains("version"))
        {
            description.compiler.text("linker", line.trim());
        }
        description.link_options.options(self.flag.unwrap_or_default());
        for (_, content) in &self.inputs {
            description.inputs.content("bitcode", content);
        }
        Ok(description)
    }

    /// Links copies, so that the result is that of the contents in the key even if a file changes.
    fn build(&mut self) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir().map_err(failed("write in", &std::env::temp_dir()))?;
        let copies = self.inputs.iter().enumerate().map(|(index, (path, content))| {
            let name = path.file_name().unwrap_or_default().display();
            let copy = folder.path().join(format!("{index}-{name}"));
            fs::write(&copy, content).map_err(failed("write", &copy))?;
            Ok(copy)
        });
        let copies = copies.collect::<Result<Vec<_>>>()?;
        self.run(|linker| {
            linker.args(self.flag).args(["--suppress-warnings", "-o", "-"]).args(copies)
        })
    }

    fn capture(&mut self, bitcode: &Vec<u8>) -> std::result::Result<Artifact, Bypass> {
        Ok(Artifact::new(bitcode.clone()))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Vec<u8>> {
        Some(artifact.binary().to_vec())
    }
}

fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::Backend(format!("cannot {action} {}: {error}", path.display()))
}
