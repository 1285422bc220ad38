//! What we know of one `nvrtcProgram`.

use std::{
    ffi::{CStr, CString, c_int},
    ptr,
};

use bytes::Bytes;
use jitcache_flow::{Bypass, Cache};

use super::{
    compile::{Answers, BACKEND, Compile},
    library::{Nvrtc, Output},
};
use crate::{
    cuda::foreign::{Handle, SUCCESS, Status, check, pointers, string},
    guard::Outermost,
};

const ALREADY_COMPILED: Status = 8;
const UNKNOWN_EXPRESSION: Status = 10;

/// What a program was created from.
pub struct Text {
    pub source: CString,
    pub name: Option<CString>,
    pub headers: Vec<CString>,
    pub header_names: Vec<CString>,
}

pub struct Program {
    pub nvrtc: &'static Nvrtc,
    handle: usize,
    pub text: Text,
    pub expressions: Vec<CString>,
    pub has_callback: bool,
    state: State,
    /// Kept to the end, as the application may hold pointers to its names.
    answers: Answers,
}

enum State {
    New,
    /// A compile with these options was a hit, and NVRTC has not seen it.
    Hit(Vec<CString>),
    Compiled,
}

impl Program {
    /// `handle` stays alive for as long as this is used.
    pub fn new(nvrtc: &'static Nvrtc, handle: Handle, text: Text) -> Self {
        Self {
            nvrtc,
            handle: handle as usize,
            text,
            expressions: Vec::new(),
            has_callback: false,
            state: State::New,
            answers: Answers::default(),
        }
    }

    fn handle(&self) -> Handle {
        self.handle as Handle
    }

    fn hit(&self) -> Option<&Answers> {
        matches!(self.state, State::Hit(_)).then_some(&self.answers)
    }

    pub fn add_expression(&mut self, expression: Option<&CStr>) -> Status {
        if self.hit().is_some() && expression.is_some() {
            return ALREADY_COMPILED;
        }
        let text = expression.map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: a live program, and a C string or null.
        let status = unsafe { (self.nvrtc.add_expression)(self.handle(), text) };
        self.expressions.extend(expression.filter(|_| status == SUCCESS).map(Into::into));
        status
    }

    pub fn compile(&mut self, options: Vec<CString>) -> Status {
        let is_first = matches!(self.state, State::New);
        self.caught_up();
        self.state = State::Compiled;
        let Some(_outermost) = Outermost::enter() else { return self.really_compile(&options) };
        if !is_first {
            // What the first compile leaves in the program is not in any key.
            Cache::global().bypass(BACKEND, &Bypass::new("rebuild", "a second compile"));
            return self.really_compile(&options);
        }
        match Compile::run(self, &options) {
            Ok(Some(answers)) => (self.answers, self.state) = (answers, State::Hit(options)),
            Ok(None) => {}
            Err(status) => return status,
        }
        SUCCESS
    }

    /// The real program, with the compile done that a hit has spared it.
    pub fn caught_up(&mut self) -> Handle {
        if let State::Hit(options) = &self.state {
            self.really_compile(options);
            self.state = State::Compiled;
        }
        self.handle()
    }

    pub fn really_compile(&self, options: &[CString]) -> Status {
        let options = pointers(options);
        // SAFETY: a live program, and a list of C strings.
        unsafe { (self.nvrtc.compile)(self.handle(), options.len() as c_int, options.as_ptr()) }
    }

    /// `None` leaves the answer to NVRTC.
    pub fn output(&self, output: Output) -> Option<&Bytes> {
        self.hit()?.outputs[output as usize].as_ref()
    }

    pub fn real_output(&self, output: Output) -> Option<Vec<u8>> {
        // SAFETY: a live program of that library.
        unsafe { self.nvrtc.getter(output)?.read(self.handle()) }
    }

    /// `None` leaves the answer to NVRTC.
    pub fn lowered_name(&self, expression: &CStr) -> Option<Result<&CStr, Status>> {
        let mut names = self.expressions.iter().zip(&self.hit()?.lowered_names);
        let found = names.find(|(known, _)| known.as_c_str() == expression);
        Some(found.map(|(_, name)| name.as_c_str()).ok_or(UNKNOWN_EXPRESSION))
    }

    pub fn real_lowered_name(&self, expression: &CStr) -> Option<&CStr> {
        let mut name = ptr::null();
        // SAFETY: a live program, which owns the name.
        unsafe {
            check((self.nvrtc.lowered_name)(self.handle(), expression.as_ptr(), &mut name)).ok()?;
            string(name)
        }
    }
}
