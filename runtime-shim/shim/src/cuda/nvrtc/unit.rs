//! A real `nvrtcProgram`, and all that it has been given.

use std::{
    ffi::{CStr, CString, c_int},
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, Status, check, pointers, string},
    nvrtc::{Output, Text},
};

use super::library::Nvrtc;

pub struct Unit {
    pub nvrtc: &'static Nvrtc,
    handle: usize,
    pub text: Text,
    pub expressions: Vec<CString>,
    pub has_callback: bool,
}

impl Unit {
    /// `handle` stays alive for as long as this is used.
    pub fn new(nvrtc: &'static Nvrtc, handle: Handle, text: Text) -> Self {
        Self { nvrtc, handle: handle as usize, text, expressions: Vec::new(), has_callback: false }
    }

    pub fn handle(&self) -> Handle {
        self.handle as Handle
    }

    pub fn compile(&self, options: &[CString]) -> Status {
        let options = pointers(options);
        // SAFETY: a live program, and a list of C strings.
        unsafe { (self.nvrtc.api.compile)(self.handle(), options.len() as c_int, options.as_ptr()) }
    }

    pub fn output(&self, output: Output) -> Option<Vec<u8>> {
        // SAFETY: a live program of that library.
        unsafe { self.nvrtc.api.getter(output)?.read(self.handle()) }
    }

    pub fn lowered_name(&self, expression: &CStr) -> Option<&CStr> {
        let (get, mut name) = (self.nvrtc.api.lowered_name, ptr::null());
        // SAFETY: a live program, which owns the name.
        unsafe {
            check(get(self.handle(), expression.as_ptr(), &mut name)).ok()?;
            string(name)
        }
    }
}
