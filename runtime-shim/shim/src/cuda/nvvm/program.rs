//! One copy of libNVVM, and one of its programs.

use std::ffi::{CStr, CString, c_int};

use bytes::Bytes;
use jitcache_drivers::{
    compilers::NVVM,
    ffi::{Handle, SUCCESS, Status, check, pointers},
    nvvm::{Api, Output},
};
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Compiler, Description, Environment, Facts, Reason, Verdict,
    identity::library_at,
    recipe::{Input, Recipe, Step},
};

use crate::{
    cuda::settings::{refuse_option, starts_with_any},
    guard::Outermost,
    kit::{Memo, PerLibrary, recipe_for, refuse_unknown},
    preload::{Hook, Library},
};

const BACKEND: &str = "nvvm/compile";
const LOG: &str = "log";
/// The kind of a module of which only what is needed is taken, as of libdevice.
pub const LAZY: &str = "lazy module";

pub struct Nvvm {
    pub api: Api,
    compiler: Compiler,
    library: Library,
    hooks: &'static [&'static Hook],
    identity: Memo<Facts>,
}

impl Nvvm {
    pub fn of(library: Library, hooks: &'static [&'static Hook]) -> Option<&'static Self> {
        static ALL: PerLibrary<Nvvm> = PerLibrary::new();
        ALL.get(library, |library| {
            let api = Api::of(&library).ok()?;
            let path = std::path::absolute(library_at(api.steps.version as _)?).ok()?;
            let compiler = Compiler::new(&NVVM, &path, Environment::new(|_| true));
            Some(Self { api, compiler, library, hooks, identity: Memo::default() })
        })
    }

    fn identity(&self) -> Result<Facts, Bypass> {
        self.identity.get_or_make(|| {
            refuse_unknown(&self.library, self.hooks, |name| {
                starts_with_any(name, &["nvvmGet", "nvvmSet", "nvvmAdd", "nvvmLazy", "nvvmCompile"])
                    && name != "nvvmGetErrorString"
            })?;
            let mut facts = Facts::default();
            self.compiler.identify(&mut facts, "libNVVM", []).map(|()| facts)
        })
    }
}

pub struct Program {
    nvvm: &'static Nvvm,
    handle: usize,
    modules: Vec<Input>,
    /// The outputs that the real program lacks, because its last compile was a hit.
    pub hit: [Option<Bytes>; 2],
}

impl Program {
    /// `handle` stays alive for as long as this is used.
    pub fn new(nvvm: &'static Nvvm, handle: Handle) -> Self {
        Self { nvvm, handle: handle as usize, modules: Vec::new(), hit: Default::default() }
    }

    /// Remembers a module that the real program was given.
    pub fn note_module(&mut self, is_lazy: bool, code: &[u8], name: Option<&CStr>) {
        let module = Input::new(if is_lazy { LAZY } else { "module" }, code.to_vec());
        self.modules.push(Input { name: name.unwrap_or_default().to_bytes().into(), ..module });
    }

    pub fn compile(&mut self, options: &[CString]) -> Status {
        let mut compile = Compile { program: self, options };
        let result = match Outermost::enter() {
            Some(_outermost) => Cache::global().get_or_build(&mut compile).result,
            None => compile.build(),
        };
        result.err().unwrap_or(SUCCESS)
    }

    pub fn real_output(&self, output: Output) -> Option<Vec<u8>> {
        // SAFETY: a live program of that library.
        unsafe { self.nvvm.api.getter(output).read(self.handle as Handle) }
    }
}

/// One `nvvmCompileProgram`, as the flow sees it.
struct Compile<'a> {
    program: &'a mut Program,
    options: &'a [CString],
}

impl Build for Compile<'_> {
    type Output = ();
    type Error = Status;

    fn backend(&self) -> &str {
        BACKEND
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let (nvvm, mut key) = (self.program.nvvm, Description::default());
        for option in self.options {
            refuse_option(option.to_bytes())?;
            key.compile_options.options(option.to_bytes());
        }
        key.watch(&nvvm.compiler)?.compiler = nvvm.identity()?;
        for module in &self.program.modules {
            key.inputs.content(&module.kind, &module.content).text("named", &module.name);
        }
        Ok(key)
    }

    fn build(&mut self) -> Result<(), Status> {
        let (Program { nvvm, handle, .. }, options) = (&*self.program, pointers(self.options));
        let (compile, count) = (nvvm.api.steps.compile, options.len() as c_int);
        // SAFETY: a live program, and a list of C strings.
        check(unsafe { compile(*handle as Handle, count, options.as_ptr()) })
    }

    fn capture(&mut self, (): &()) -> Result<Artifact, Bypass> {
        let read = |it| self.program.real_output(it).ok_or(Reason::NoBinary.because("no output"));
        Ok(Artifact::new(read(Output::Result)?).with(LOG, read(Output::Log)?))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<()> {
        self.program.hit = [artifact.binary(), artifact.part(LOG)?].map(|it| Some(it.clone()));
        Some(())
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::of_code([[&cached.binary()[..], fresh.binary()]])
    }

    fn recipe(&self) -> Option<Recipe> {
        let Program { nvvm, modules, .. } = &*self.program;
        let options = self.options.iter().map(|option| option.to_bytes().into()).collect();
        let step = Step {
            action: "compile".to_owned(),
            inputs: modules.clone(),
            options,
            ..Step::default()
        };
        Some(recipe_for(&nvvm.compiler, BACKEND, step))
    }
}
