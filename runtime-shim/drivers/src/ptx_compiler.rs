//! The compiler that NVIDIA's driver runs when it is given PTX. It needs no context.

use std::{
    ffi::{CString, c_int},
    ptr,
};

use crate::ffi::{Error, Getter, Handle, Strings, Symbols, checked, functions, pointers};

/// The driver opens it by this name.
pub const LIBRARY: &str = "libnvidia-ptxjitcompiler.so.1";

functions!(Steps {
    create: nvPTXCompilerCreate(*mut Handle, usize, *const u8);
    compile: nvPTXCompilerCompile(Handle, c_int, Strings);
    destroy: nvPTXCompilerDestroy(*mut Handle);
});

pub struct Api {
    pub steps: Steps,
    cubin: Getter,
    log: Getter,
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    /// Warnings and, if asked for, statistics.
    pub log: Vec<u8>,
}

impl Api {
    pub fn of(library: &impl Symbols) -> Result<Self, Error> {
        // SAFETY: each output has such a pair of functions.
        unsafe {
            Ok(Self {
                steps: Steps::of(library)?,
                cubin: Getter::find(library, "nvPTXCompilerGetCompiledProgram")?,
                log: Getter::find(library, "nvPTXCompilerGetInfoLog")?,
            })
        }
    }

    /// `options` are those of `ptxas`.
    pub fn compile(&self, ptx: &[u8], options: &[CString]) -> Result<Compiled, Error> {
        let (mut compiler, options) = (ptr::null_mut(), pointers(options));
        // SAFETY: a slice, a list of C strings, and a compiler that is destroyed after its last use.
        unsafe {
            checked(
                "nvPTXCompilerCreate",
                (self.steps.create)(&mut compiler, ptx.len(), ptx.as_ptr()),
            )?;
            let status = (self.steps.compile)(compiler, options.len() as c_int, options.as_ptr());
            let read = |getter: Getter| getter.read(compiler).unwrap_or_default();
            let compiled = checked("nvPTXCompilerCompile", status)
                .map(|()| Compiled { cubin: read(self.cubin), log: read(self.log) });
            (self.steps.destroy)(&mut compiler);
            compiled
        }
    }
}
