//! The run-time compilers of CUDA C++ and of HIP. hipRTC's functions are NVRTC's with another prefix.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr,
};

use crate::ffi::{Error, Getter, Handle, Status, Strings, Symbols, checked, pointers};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Cubin,
    Tile,
    Lto,
    Optix,
    Ptx,
    /// AMD's code object.
    Code,
    Bitcode,
    Log,
}

impl Output {
    /// The most finished code comes first.
    pub const ALL: [Self; 8] = [
        Self::Cubin,
        Self::Tile,
        Self::Lto,
        Self::Optix,
        Self::Ptx,
        Self::Code,
        Self::Bitcode,
        Self::Log,
    ];

    /// As in its getter's name.
    pub fn name(self) -> &'static str {
        ["CUBIN", "TileIR", "LTOIR", "OptiXIR", "PTX", "Code", "Bitcode", "ProgramLog"]
            [self as usize]
    }
}

/// What a program was created from.
pub struct Text {
    pub source: CString,
    pub name: Option<CString>,
    pub headers: Vec<CString>,
    pub header_names: Vec<CString>,
}

type Create = unsafe extern "C" fn(
    *mut Handle,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> Status;

pub struct Api {
    pub version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    create: Create,
    pub destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    pub add_expression: unsafe extern "C" fn(Handle, *const c_char) -> Status,
    pub set_callback: Option<unsafe extern "C" fn(Handle, *mut c_void, *mut c_void) -> Status>,
    pub compile: unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    pub lowered_name: unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> Status,
    getters: [Option<Getter>; Output::ALL.len()],
}

impl Api {
    /// `prefix` is `nvrtc` or `hiprtc`.
    pub fn of(library: &impl Symbols, prefix: &str) -> Result<Self, Error> {
        let name = |rest: &str| format!("{prefix}{rest}");
        // SAFETY: each type is that of the function of its name.
        unsafe {
            let getter =
                |it: Output| Getter::find(library, &format!("{prefix}Get{}", it.name())).ok();
            Ok(Self {
                version: library.find(&name("Version"))?,
                create: library.find(&name("CreateProgram"))?,
                destroy: library.find(&name("DestroyProgram"))?,
                add_expression: library.find(&name("AddNameExpression"))?,
                set_callback: library.find(&name("SetFlowCallback")).ok(),
                compile: library.find(&name("CompileProgram"))?,
                lowered_name: library.find(&name("GetLoweredName"))?,
                getters: Output::ALL.map(getter),
            })
        }
    }

    /// `None` for an output that this release does not know.
    pub fn getter(&self, output: Output) -> Option<Getter> {
        self.getters[output as usize]
    }

    /// Such as `13.0`.
    pub fn release(&self) -> String {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { (self.version)(&mut major, &mut minor) };
        format!("{major}.{minor}")
    }

    /// A new program, which the caller destroys.
    pub fn program(&self, text: &Text) -> Result<Handle, Error> {
        let (headers, names) = (pointers(&text.headers), pointers(&text.header_names));
        let name = text.name.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let (mut program, source) = (ptr::null_mut(), text.source.as_ptr());
        let count = headers.len().min(names.len()) as c_int;
        // SAFETY: the strings and the lists outlive the call.
        let status = unsafe {
            (self.create)(&mut program, source, name, count, headers.as_ptr(), names.as_ptr())
        };
        checked("creating a program", status).map(|()| program)
    }
}
