//! Compilers that run as programs: which commands compile, what they name, and what is harmless
//! anywhere in their trees of processes. The stub's list of programs is made from these rows.

use std::{
    env,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{HIP_CLANG, INTEL_CPU, INTEL_GPU, NVVM, Table};

#[derive(Clone, Copy)]
pub struct Command {
    pub backend: &'static str,
    /// The ends of the program's name, before any version such as `-15`.
    pub names: &'static [&'static str],
    /// If there are any, it is left alone unless an argument holds one of these.
    pub marks: &'static [&'static str],
    /// The suffixes of its sources.
    pub sources: &'static [&'static str],
    /// The flags that make it compile and stop, each with the suffix of its usual output. A
    /// command without any is a step: its source includes nothing, and it is served within others.
    pub modes: &'static [(&'static str, &'static str)],
    /// The flags that name the output, the list of headers for make, and a file of further options.
    pub output: &'static [&'static str],
    pub dependencies: &'static [&'static str],
    pub options_file: &'static [&'static str],
    /// The variables that hold further options.
    pub options_variables: &'static [&'static str],
    /// The variables that it only passes on, with its own folders in front.
    pub extended_variables: &'static [&'static str],
    /// For what its libraries read while they load.
    pub table: &'static Table,
    /// Whether it compiles for this machine's processor. The key then has that, and its survey of
    /// cores and memory in /proc and /sys is harmless.
    pub is_native: bool,
}

const STEP: Command = Command {
    backend: "",
    names: &[],
    marks: &[],
    sources: &[],
    modes: &[],
    output: &["-o", "--output-file"],
    dependencies: &[],
    options_file: &["-optf", "--options-file"],
    options_variables: &[],
    extended_variables: &[],
    table: &NVVM,
    is_native: false,
};

/// The one mode in which a command may have several sources.
pub const LINK: &str = "-shared";

const SOURCES: &[&str] = &["cu", "c", "cc", "cpp", "cxx"];

pub static COMMANDS: [Command; 7] = [
    Command {
        backend: "nvcc/compile",
        names: &["/nvcc"],
        sources: SOURCES,
        modes: &[
            ("-c", "o"),
            ("--compile", "o"),
            ("-dc", "o"),
            ("--device-c", "o"),
            ("-dw", "o"),
            ("--device-w", "o"),
            ("-cubin", "cubin"),
            ("--cubin", "cubin"),
            ("-ptx", "ptx"),
            ("--ptx", "ptx"),
            ("-fatbin", "fatbin"),
            ("--fatbin", "fatbin"),
        ],
        dependencies: &["-MF", "--dependency-output"],
        options_variables: &["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"],
        extended_variables: &["LD_LIBRARY_PATH"],
        ..STEP
    },
    Command { backend: "nvcc/cicc", names: &["/cicc"], sources: &["ii", "i"], ..STEP },
    Command { backend: "nvcc/ptxas", names: &["/ptxas"], sources: &["ptx"], ..STEP },
    Command {
        backend: "nvcc/host",
        names: &["c++", "g++", "cc"],
        // What PyTorch, TVM-FFI and TileLang build beside their kernels.
        marks: &["-DTORCH_EXTENSION_NAME=", "/tvm_ffi/include"],
        sources: SOURCES,
        modes: &[(LINK, "out"), ("-c", "o")],
        dependencies: &["-MF"],
        ..STEP
    },
    // hipcc, which may be a script, has Clang do the whole compile. So does CMake.
    Command {
        backend: "hipcc/compile",
        names: &["/clang", "/clang++"],
        marks: &["--offload-arch=gfx"],
        sources: &["hip", "cu", "c", "cc", "cpp", "cxx"],
        modes: &[("-c", "o")],
        dependencies: &["-MF"],
        table: &HIP_CLANG,
        ..STEP
    },
    Command {
        backend: "aot/ocloc",
        names: &["/ocloc"],
        marks: &["-output_no_suffix"],
        sources: &["spv"],
        output: &["-output", "-o"],
        table: &INTEL_GPU,
        ..STEP
    },
    Command {
        backend: "aot/opencl-aot",
        names: &["/opencl-aot"],
        marks: &["--device=cpu"],
        sources: &["spv"],
        table: &INTEL_CPU,
        is_native: true,
        ..STEP
    },
];

/// The C or C++ compiler of a Python framework, which starts it as an observed tree itself.
pub static FRAMEWORK_HOST: Command = Command { is_native: true, ..STEP };

impl Command {
    pub fn of(program: &Path, arguments: &[Vec<u8>]) -> Option<&'static Self> {
        let name = format!("/{}", program.file_name()?.display());
        let versioned = name.rsplit_once('-').filter(|it| it.1.parse::<u8>().is_ok());
        let name = versioned.map_or(&name[..], |it| it.0);
        let has =
            |mark: &&str| arguments.iter().any(|it| String::from_utf8_lossy(it).contains(mark));
        COMMANDS.iter().find(|command| {
            command.names.iter().any(|end| name.ends_with(end))
                && (command.marks.is_empty() || command.marks.iter().any(has))
        })
    }

    pub fn is_step(&self) -> bool {
        self.modes.is_empty()
    }
}

/// How the names of nvcc's own files start. Two numbers of eight digits follow.
pub const NVCC_TEMPORARY: &str = "tmpxft_";

/// The working folder and the searches of `PATH` are observed, the streams are pipes, and the rest
/// concern jobs and memory.
pub const HARMLESS_VARIABLES: [&str; 6] =
    ["PWD", "PATH", "TERM", "MAKEFLAGS", "MALLOC_CONF", "OPENSSL_ia32cap"];

/// The paths that are a process's own, or concern temporary names or make's job server.
pub struct Harmless {
    temporary: PathBuf,
    job_server: Option<PathBuf>,
}

impl Harmless {
    #[allow(clippy::new_without_default, reason = "it reads the environment")]
    pub fn new() -> Self {
        let flags = env::var_os("MAKEFLAGS").unwrap_or_default();
        let mut words = flags.as_bytes().split(|&byte| byte == b' ');
        let pipe = words.find_map(|word| word.strip_prefix(b"--jobserver-auth=fifo:"));
        Self { temporary: env::temp_dir(), job_server: pipe.map(|it| OsStr::from_bytes(it).into()) }
    }

    pub fn has(&self, path: &Path) -> bool {
        let own = [
            "/dev/null",
            "/dev/urandom",
            "/proc/self/exe",
            "/proc/self/fd",
            "/proc/self/maps",
            "/proc/sys/vm/overcommit_memory",
        ];
        let is_nvccs = |name: &OsStr| name.as_bytes().starts_with(NVCC_TEMPORARY.as_bytes());
        own.iter().any(|it| path.as_os_str() == *it)
            || path.parent() == Some("/proc/self/fd".as_ref()) && !path.is_file()
            || path == self.temporary
            || (self.job_server.as_deref() == Some(path) && !path.is_file())
            || (path.file_name().is_some_and(is_nvccs) && !path.exists())
    }
}

/// These format the time in every run, and are given text that is already preprocessed.
pub fn always_tells_time(program: &Path) -> bool {
    ["cicc", "cudafe++"].iter().any(|name| program.ends_with(name))
}

/// These try thousands of paths, start no program, and end through `exit`.
pub fn is_gccs_front_end(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name == "cc1plus" || name == "cc1")
}

pub fn is_cache(program: &Path) -> bool {
    ["ccache", "sccache", "distcc", "icecc", "buildcache"]
        .iter()
        .any(|name| program.ends_with(name))
}
