//! A framework's build, as the Python package describes it.

use std::{
    ffi::{CStr, CString, c_char, c_int},
    path::Path,
    time::Duration,
};

use jitcache_flow::{
    Cache, Description, KeyFormat, Request, identity, observe::tree, process::OnceBox,
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::embedding::{Failure, answer, jitcache_hit, jitcache_ticket};

/// `Key` in `_key.py`, and how to look it up.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    pub backend: String,
    /// `why` compares the builds of one backend that have the same inputs.
    pub inputs: Vec<String>,
    device: Vec<String>,
    is_for_this_cpu: bool,
    compiler: Vec<String>,
    options: Vec<String>,
    environment: Vec<String>,
    in_own_cache: bool,
    /// For a command: its program, and the folder of its source, which other readers have elsewhere.
    #[serde(default)]
    command: Option<[PathBytes; 2]>,
    #[serde(default)]
    no_lease: bool,
    #[serde(default)]
    replace: bool,
    #[serde(default)]
    no_wait: bool,
    #[serde(default)]
    ahead: bool,
    #[serde(default)]
    thread: Option<u32>,
    #[serde(default)]
    deadline_millis: Option<u64>,
}

/// A path as it comes in JSON: the list of its bytes.
#[derive(serde::Deserialize)]
pub(crate) struct PathBytes(Vec<u8>);

impl PathBytes {
    pub fn path(&self) -> &Path {
        crate::kit::path_of(&self.0)
    }
}

pub(super) fn cpu_identity() -> &'static CString {
    static TEXT: OnceBox<CString> = OnceBox::new();
    TEXT.get_or_init(|| Box::new(CString::new(identity::cpu_with_extensions()).unwrap_or_default()))
}

impl Question {
    pub fn describe(&self) -> Description {
        let mut key = Description::default();
        key.require_format(KeyFormat::Verified);
        self.device.iter().for_each(|it| _ = key.device.line(it));
        if self.is_for_this_cpu {
            key.device.options(cpu_identity().as_bytes());
        }
        self.compiler.iter().for_each(|it| _ = key.compiler.line(it));
        self.inputs.iter().for_each(|it| _ = key.inputs.content("input", it));
        self.options.iter().for_each(|it| _ = key.compile_options.line(it));
        self.environment.iter().for_each(|it| _ = key.environment.line(it));
        key
    }

    /// # Safety
    /// `json` is a C string.
    pub unsafe fn read(json: *const c_char) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { parse(json) }.ok()
    }
}

/// # Safety
/// `json` is a C string.
pub(super) unsafe fn parse<T: DeserializeOwned>(json: *const c_char) -> Result<T, Failure> {
    // SAFETY: the caller's promise.
    serde_json::from_slice(unsafe { CStr::from_ptr(json) }.to_bytes())
        .map_err(|_| Failure::Argument(c"the Python package is of another version"))
}

/// As `jitcache_lookup`, for a [`Question`] in JSON.
pub(super) unsafe extern "C" fn look_up(
    json: *const c_char,
    hit: *mut *const jitcache_hit,
    ticket: *mut *mut jitcache_ticket,
) -> c_int {
    let look = || {
        // SAFETY: the caller's string.
        let question: Question = unsafe { parse(json) }?;
        let (cache, describe) = (Cache::global(), || Ok(question.describe()));
        let mut request = Request::new(&question.backend);
        (request.lease, request.replace) = (!question.no_lease, question.replace);
        let name = question.inputs.first().and_then(|it| it.split_once(' '));
        (request.name, request.ahead) = (name.unwrap_or_default().1.into(), question.ahead);
        (request.no_wait, request.in_own_cache) = (question.no_wait, question.in_own_cache);
        request.deadline = question.deadline_millis.map(Duration::from_millis);
        request.thread = question.thread;
        let Some([program, folder]) = &question.command else {
            return Ok(cache.look_up(request, describe));
        };
        let describe = || tree::check_program(program.path()).and_then(|()| describe());
        Ok(cache.look_up_command(request, folder.path(), describe))
    };
    // SAFETY: the caller's places.
    unsafe { answer(hit, ticket, look) }
}
