//! Any compiler of source, in a process that builds on request.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::images::site_packages;
use crate::opencl::{Runtime, kernel};
use crate::{DEADLINE, Process, Rig, Run, Sandbox, Workload, cuda, toolchain};

/// One release of a real compiler, behind the compile counter.
pub enum Compiler {
    /// The library.
    Nvrtc(PathBuf),
    /// The folder of the libraries.
    Hiprtc(PathBuf),
    Intel(Runtime),
    Rusticl(Runtime),
    Pocl(Runtime),
}

impl Compiler {
    /// The newest that is published.
    pub fn nvrtc() -> Option<Self> {
        Self::nvrtc_in("cuda-newest", "cuda", "cu13")
    }

    pub fn pinned_nvrtc() -> Option<Self> {
        Self::nvrtc_in("cuda", "cuda", "cu13")
    }

    pub fn oldest_nvrtc() -> Option<Self> {
        Self::nvrtc_in("cuda-oldest", "releases", "cuda_nvrtc")
    }

    /// The folder's name changes with the major version, so `usual` is only preferred.
    fn nvrtc_in(environment: &str, part: &str, usual: &str) -> Option<Self> {
        toolchain::file(toolchain::folder().join(environment).join(".pins"), part)?;
        let nvidia = site_packages(environment)?.join("nvidia");
        let mut libraries = crate::files_under(&nvidia);
        libraries.retain(|file| file.to_string_lossy().contains("/libnvrtc.so."));
        let usual = libraries.into_iter().max_by_key(|file| file.starts_with(nvidia.join(usual)));
        Some(Self::Nvrtc(usual.expect("NVRTC's library")))
    }

    /// Intel's CPU runtime, in the oldest release that is supported.
    pub fn intel() -> Option<Self> {
        Runtime::intel().map(Self::Intel)
    }

    pub fn newest_intel() -> Option<Self> {
        let driver = toolchain::folder().join("intel-newest/lib/libintelocl.so");
        Some(Self::Intel(Runtime {
            driver: toolchain::file(driver, "releases")?,
            ..Runtime::intel()?
        }))
    }

    pub fn pocl() -> Option<Self> {
        Runtime::recent_pocl().map(Self::Pocl)
    }

    pub fn oldest_pocl() -> Option<Self> {
        Runtime::system_pocl().map(Self::Pocl)
    }

    pub fn newest_pocl() -> Option<Self> {
        Runtime::registered("pocl.icd", toolchain::folder().join("pocl-newest"), "releases")
            .map(Self::Pocl)
    }

    pub fn hiprtc() -> Option<Self> {
        Some(Self::Hiprtc(toolchain::part("hip")?.join("lib")))
    }

    pub fn rusticl() -> Option<Self> {
        Runtime::rusticl().map(Self::Rusticl)
    }

    /// A sandbox with this compiler, and a counter only if it is an OpenCL driver.
    pub fn sandbox(&self) -> Sandbox {
        let (mut sandbox, library) = match self {
            Self::Nvrtc(library) => (Sandbox::new(), library),
            Self::Intel(runtime) => (runtime.sandbox(), &runtime.driver),
            Self::Hiprtc(folder) => (Sandbox::new(), &folder.join("libhiprtc.so.6")),
            Self::Pocl(runtime) | Self::Rusticl(runtime) => return runtime.sandbox(),
        };
        // Libraries from a wheel do not find their neighbours. Intel's brings the Khronos loader.
        sandbox.set("LD_LIBRARY_PATH", library.parent().expect("a folder"));
        match self {
            Self::Intel(runtime) => sandbox.set("OCL_ICD_FILENAMES", runtime.counter()),
            _ => sandbox.set("BUILDER_LIBRARY", library),
        };
        sandbox
    }

    pub fn rig(&self) -> Rig {
        let mut sandbox = self.sandbox();
        match self {
            Self::Nvrtc(_) => _ = sandbox.set("LD_PRELOAD", cuda::counter()),
            Self::Hiprtc(_) => _ = sandbox.set("LD_PRELOAD", hip_counter()),
            _ => {}
        }
        Rig::new(sandbox)
    }

    /// A C file that includes `builder/compiler.h`, set up for this compiler.
    pub fn workload(&self, main: impl AsRef<Path>) -> Workload {
        let workload = match self {
            Self::Nvrtc(_) => Workload::c(main).args(["-DNVRTC", "-ldl"]),
            Self::Hiprtc(_) => Workload::c(main).args(["-DHIPRTC", "-ldl"]),
            Self::Intel(runtime) | Self::Pocl(runtime) | Self::Rusticl(runtime) => {
                runtime.workload(main).arg("-lOpenCL")
            }
        };
        workload.depends_on("builder/compiler.h").depends_on("opencl/host.h")
    }

    /// The program of a [`Builder`].
    pub fn program(&self) -> PathBuf {
        self.workload("builder/builder.c").build()
    }

    /// `prelude`, then code that makes a build's result start with the number `expression`.
    pub fn source(&self, prelude: &str, expression: &str) -> String {
        match self {
            Self::Nvrtc(_) => format!("{prelude}\n__device__ int value = {expression};\n"),
            Self::Hiprtc(_) => {
                format!("{prelude}\n__device__ int value[] = {{0x216d756e, {expression}}};\n")
            }
            _ => format!("{prelude}\n{}", kernel(expression)),
        }
    }
}

/// The library that counts hipRTC's work, for `LD_PRELOAD`.
pub fn hip_counter() -> PathBuf {
    Workload::c("counter/hiprtc.c").shared("libcounter.so").build()
}

/// A running `tests/workloads/builder/builder.c`.
pub struct Builder {
    pub process: Process,
    socket: BufReader<UnixStream>,
}

impl Builder {
    /// `command` runs [`Compiler::program`] in the end.
    pub fn start(command: &mut Command) -> Self {
        let (ours, its) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(DEADLINE)).unwrap();
        Self { process: command.stdin(OwnedFd::from(its)).start(), socket: BufReader::new(ours) }
    }

    /// The number that the code computes, with NVRTC also a hash of the code; or "failed".
    #[track_caller]
    pub fn build(&mut self, source: &str, options: &str) -> String {
        self.ask("build", source, options).unwrap_or_else(|| self.is_gone(source))
    }

    /// As [`Builder::build`], or `None` if the process ends.
    pub fn try_build(&mut self, source: &str, options: &str) -> Option<String> {
        self.ask("build", source, options)
    }

    /// The result, and whether the compiler ran. Nothing else in the rig may be building.
    #[track_caller]
    pub fn counted(&mut self, rig: &Rig, source: &str, options: &str) -> (String, bool) {
        rig.take_calls();
        (self.build(source, options), rig.take_calls().compiles() > 0)
    }

    /// Changes its working folder. Like most programs, it leaves `PWD` alone.
    #[track_caller]
    pub fn enter(&mut self, folder: &Path) {
        self.order("enter", folder, "");
    }

    #[track_caller]
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        self.order(if value.is_some() { "set" } else { "unset" }, name, value.unwrap_or(""));
    }

    #[track_caller]
    fn order(&mut self, verb: &str, first: impl AsRef<OsStr>, second: &str) {
        let answer = self.ask(verb, &first, second).unwrap_or_else(|| self.is_gone(verb));
        assert_eq!(answer, "done", "{verb} {:?}", first.as_ref());
    }

    fn ask(&mut self, verb: &str, first: impl AsRef<OsStr>, second: &str) -> Option<String> {
        let fields = [verb.as_bytes(), first.as_ref().as_encoded_bytes(), second.as_bytes(), b""];
        self.socket.get_mut().write_all(&fields.join(&0)).ok()?;
        let mut answer = String::new();
        self.socket.read_line(&mut answer).ok()?;
        answer.strip_suffix('\n').map(str::to_owned)
    }

    #[track_caller]
    fn is_gone(&mut self, request: &str) -> ! {
        let status = self.process.child.try_wait();
        panic!("no answer to {request:?}: {status:?}\n{}", self.process.stderr())
    }
}

/// The number in a build's result.
pub fn number(result: &str) -> &str {
    result.split(' ').next().unwrap_or_default()
}
