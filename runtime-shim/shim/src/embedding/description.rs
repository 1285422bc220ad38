//! A caller's `jitcache_description`, checked and turned into a key.

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr, c_char},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    slice,
};

use jitcache_drivers::ffi;
use jitcache_flow::{Bypass, Description, Reason, identity};

use super::abi::{jitcache_bytes, jitcache_description};

/// The size of the first version. A member that is added later must be read only if it is there.
const FIRST_SIZE: usize = 112;
const _: () = assert!(size_of::<jitcache_description>() == FIRST_SIZE);

/// A larger `struct_size` was not set at all.
const MAX_SIZE: usize = 4096;

pub struct Given<'a> {
    pub backend: &'a str,
    device: &'a [u8],
    device_is_host_cpu: bool,
    compiler: &'a [u8],
    pub compiler_files: Vec<PathBuf>,
    pub inputs: Vec<&'a [u8]>,
    compile_options: &'a [u8],
    link_options: &'a [u8],
    constants: BTreeMap<u32, &'a [u8]>,
    environment: &'a [u8],
    /// What a newer header added.
    unknown: &'a [u8],
}

type Checked<T> = Result<T, &'static CStr>;

pub(super) unsafe fn array<'a, T>(
    start: *const T,
    count: usize,
    or: &'static CStr,
) -> Checked<&'a [T]> {
    // SAFETY: the caller's promise.
    unsafe { ffi::list(start, count) }.ok_or(or)
}

pub(super) unsafe fn text<'a>(start: *const c_char) -> &'a [u8] {
    // SAFETY: the caller passes a C string or null.
    unsafe { ffi::string(start) }.unwrap_or_default().to_bytes()
}

pub(super) unsafe fn word<'a>(start: *const c_char, or: &'static CStr) -> Checked<&'a str> {
    // SAFETY: the caller passes a C string or null.
    str::from_utf8(needed(unsafe { text(start) }, or)?).map_err(|_| or)
}

pub(super) unsafe fn path<'a>(start: *const c_char, or: &'static CStr) -> Checked<&'a Path> {
    // SAFETY: the caller passes a C string or null.
    Ok(OsStr::from_bytes(needed(unsafe { text(start) }, or)?).as_ref())
}

fn needed<'a, T>(value: &'a [T], or: &'static CStr) -> Checked<&'a [T]> {
    if value.is_empty() { Err(or) } else { Ok(value) }
}

impl Given<'_> {
    /// # Safety
    /// `pointer` is null or as the header describes it, and all of it outlives the result.
    pub unsafe fn read(pointer: *const jitcache_description) -> Checked<Self> {
        // SAFETY: the caller's promise. Only the size is read until it is known to cover the rest.
        unsafe {
            let size = *pointer.cast::<usize>().as_ref().ok_or(c"description is NULL")?;
            if !(FIRST_SIZE..=MAX_SIZE).contains(&size) {
                return Err(c"struct_size is not sizeof(jitcache_description)");
            }
            let it = &*pointer;
            let bytes = |it: &jitcache_bytes| {
                array(
                    it.data.cast::<u8>(),
                    it.size,
                    c"an input or a constant has a size and no data",
                )
            };
            let path = |&it: &*const c_char| Ok(path(it, c"a compiler file has no path")?.into());
            let backend = needed(text(it.backend), c"backend is not set")?;
            let files =
                array(it.compiler_files, it.compiler_file_count, c"compiler_files is NULL")?;
            let inputs = array(it.inputs, it.input_count, c"inputs is NULL")?;
            let inputs = needed(inputs, c"input_count is 0")?;
            let constants = array(it.constants, it.constant_count, c"constants is NULL")?.iter();
            Ok(Self {
                backend: str::from_utf8(backend).map_err(|_| c"backend is not UTF-8")?,
                device: needed(text(it.device), c"device is not set")?,
                device_is_host_cpu: it.device_is_host_cpu,
                compiler: needed(text(it.compiler), c"compiler is not set")?,
                compiler_files: files.iter().map(path).collect::<Checked<_>>()?,
                inputs: inputs.iter().map(bytes).collect::<Checked<_>>()?,
                compile_options: text(it.compile_options),
                link_options: text(it.link_options),
                constants: constants
                    .map(|it| Ok((it.id, bytes(&it.value)?)))
                    .collect::<Checked<_>>()?,
                environment: text(it.environment),
                unknown: slice::from_raw_parts(pointer.add(1).cast(), size - size_of_val(it)),
            })
        }
    }

    pub fn describe(&self) -> Result<Description, Bypass> {
        if self.unknown.iter().any(|&byte| byte != 0) {
            return Err(Reason::UnknownExtension.because("a member of a newer jitcache.h is set"));
        }
        let mut key = Description::default();
        key.device.text("name", self.device);
        if self.device_is_host_cpu {
            key.device.text("host", identity::cpu_features());
        }
        key.compiler.text("driver", self.compiler);
        if !self.compiler_files.is_empty() {
            identity::add_libraries(&mut key.compiler, "libraries", self.compiler_files.clone())?;
        }
        for input in &self.inputs {
            key.inputs.content("input", input);
        }
        key.compile_options.options(self.compile_options);
        key.link_options.options(self.link_options);
        for (&id, value) in &self.constants {
            key.constants.constant(id, value);
        }
        key.environment.options(self.environment);
        Ok(key)
    }
}
