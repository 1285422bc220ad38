//! A real program, and all that it has been given.

use std::{
    ffi::{CStr, CString, c_int},
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, Status, check, pointers, string},
    rtc::{Output, Text},
};

use super::library::Rtc;

pub struct Unit {
    pub rtc: &'static Rtc,
    handle: usize,
    pub text: Text,
    pub expressions: Vec<CString>,
    pub has_callback: bool,
}

impl Unit {
    /// `handle` stays alive for as long as this is used.
    pub fn new(rtc: &'static Rtc, handle: Handle, text: Text) -> Self {
        Self { rtc, handle: handle as usize, text, expressions: Vec::new(), has_callback: false }
    }

    pub fn handle(&self) -> Handle {
        self.handle as Handle
    }

    pub fn compile(&self, options: &[CString]) -> Status {
        let options = pointers(options);
        // SAFETY: a live program, and a list of C strings.
        unsafe { (self.rtc.api.compile)(self.handle(), options.len() as c_int, options.as_ptr()) }
    }

    pub fn output(&self, output: Output) -> Option<Vec<u8>> {
        // SAFETY: a live program of that library.
        unsafe { self.rtc.api.getter(output)?.read(self.handle()) }
    }

    pub fn lowered_name(&self, expression: &CStr) -> Option<&CStr> {
        let (get, mut name) = (self.rtc.api.lowered_name, ptr::null());
        // SAFETY: a live program, which owns the name.
        unsafe {
            check(get(self.handle(), expression.as_ptr(), &mut name)).ok()?;
            string(name)
        }
    }
}
