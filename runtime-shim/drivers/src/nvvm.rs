//! libNVVM, which compiles LLVM IR to PTX.

use std::ffi::{c_char, c_int};

use crate::ffi::{Error, Getter, Handle, Strings, Symbols, functions};

pub const LIBRARIES: [&str; 2] = ["libnvvm.so", "libnvvm.so.4"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    /// PTX, or with `-gen-lto` LTO IR.
    Result,
    Log,
}

functions!(Steps {
    version: nvvmVersion(*mut c_int, *mut c_int);
    create: nvvmCreateProgram(*mut Handle);
    destroy: nvvmDestroyProgram(*mut Handle);
    add: nvvmAddModuleToProgram(Handle, *const u8, usize, *const c_char);
    add_lazily: nvvmLazyAddModuleToProgram(Handle, *const u8, usize, *const c_char);
    verify: nvvmVerifyProgram(Handle, c_int, Strings);
    compile: nvvmCompileProgram(Handle, c_int, Strings);
});

pub struct Api {
    pub steps: Steps,
    getters: [Getter; 2],
}

impl Api {
    pub fn of(library: &impl Symbols) -> Result<Self, Error> {
        // SAFETY: each output has such a pair of functions.
        let getter = |name| unsafe { Getter::find(library, name) };
        let getters = [getter("nvvmGetCompiledResult")?, getter("nvvmGetProgramLog")?];
        Ok(Self { steps: Steps::of(library)?, getters })
    }

    pub fn getter(&self, output: Output) -> Getter {
        self.getters[output as usize]
    }

    /// Such as `2.0`.
    pub fn release(&self) -> String {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { (self.steps.version)(&mut major, &mut minor) };
        format!("{major}.{minor}")
    }
}
