//! What we know of one program.

use std::{
    ffi::{CStr, CString},
    ptr,
};

use bytes::Bytes;
use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status},
    rtc::{Output, Text},
};
use jitcache_flow::{Cache, Reason};

use super::{
    compile::{Answers, Compile},
    library::Rtc,
    unit::Unit,
};
use crate::guard::Outermost;

const UNKNOWN_EXPRESSION: Status = 10;

pub struct Program {
    pub unit: Unit,
    state: State,
    /// Kept to the end, as the application may hold pointers to its names.
    answers: Answers,
}

enum State {
    New,
    /// A compile with these options was a hit, and the library has not seen it.
    Hit(Vec<CString>),
    Compiled,
}

impl Program {
    /// `handle` stays alive for as long as this is used.
    pub fn new(rtc: &'static Rtc, handle: Handle, text: Text) -> Self {
        Self { unit: Unit::new(rtc, handle, text), state: State::New, answers: Answers::default() }
    }

    fn hit(&self) -> Option<&Answers> {
        matches!(self.state, State::Hit(_)).then_some(&self.answers)
    }

    pub fn add_expression(&mut self, expression: Option<&CStr>) -> Status {
        if self.hit().is_some() && expression.is_some() {
            match self.unit.rtc.dialect.too_late {
                Some(refusal) => return refusal,
                None => _ = self.caught_up(),
            }
        }
        let text = expression.map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: a live program, and a C string or null.
        let status = unsafe { (self.unit.rtc.api.add_expression)(self.unit.handle(), text) };
        self.unit.expressions.extend(expression.filter(|_| status == SUCCESS).map(Into::into));
        status
    }

    pub fn compile(&mut self, options: Vec<CString>) -> Status {
        let is_first = matches!(self.state, State::New);
        self.caught_up();
        self.state = State::Compiled;
        let Some(_outermost) = Outermost::enter() else { return self.unit.compile(&options) };
        if !is_first {
            // What the first compile leaves in the program is not in any key.
            Cache::global().bypass(
                self.unit.rtc.dialect.backend,
                &Reason::Rebuild.because("a second compile"),
            );
            return self.unit.compile(&options);
        }
        match Compile::run(&self.unit, &options) {
            Ok(Some(answers)) => (self.answers, self.state) = (answers, State::Hit(options)),
            Ok(None) => {}
            Err(status) => return status,
        }
        SUCCESS
    }

    /// The real program, with the compile done that a hit has spared it.
    pub fn caught_up(&mut self) -> Handle {
        if let State::Hit(options) = &self.state {
            self.unit.compile(options);
            self.state = State::Compiled;
        }
        self.unit.handle()
    }

    /// `None` leaves the answer to the library.
    pub fn output(&self, output: Output) -> Option<&Bytes> {
        self.hit()?.outputs[output as usize].as_ref()
    }

    /// `None` leaves the answer to the library.
    pub fn lowered_name(&self, expression: &CStr) -> Option<Result<&CStr, Status>> {
        let mut names = self.unit.expressions.iter().zip(&self.hit()?.lowered_names);
        let found = names.find(|(known, _)| known.as_c_str() == expression);
        Some(found.map(|(_, name)| name.as_c_str()).ok_or(UNKNOWN_EXPRESSION))
    }
}
