//! Compiles a little C++, which needs no device.

use std::ffi::{CString, c_int};

use jitcache_drivers::{
    ffi::{Error, Opened, checked},
    rtc::{Api, Text},
};

use super::dialect::Dialect;

fn open(dialect: &Dialect) -> Result<Api, Error> {
    Api::of(&Opened::first_of(dialect.libraries)?, dialect.prefix)
}

pub fn devices(dialect: &Dialect) -> Result<Vec<String>, Error> {
    Ok(vec![format!("{} {}", dialect.table.name, open(dialect)?.release())])
}

pub fn build(dialect: &Dialect, number: u32) -> Result<(), Error> {
    let source = format!("__global__ void probe(unsigned *out) {{ *out = {number}u; }}");
    let (source, name) = (CString::new(source).unwrap_or_default(), Some(c"probe.cu".into()));
    let (api, option) = (open(dialect)?, dialect.probe_option.map(|it| it.as_ptr()));
    let mut program = api.program(&Text { source, name, headers: vec![], header_names: vec![] })?;
    let options = option.as_slice();
    // SAFETY: a live program, and a list of C strings.
    unsafe {
        checked("the compile", (api.compile)(program, options.len() as c_int, options.as_ptr()))?;
        checked("destroying the program", (api.destroy)(&mut program))
    }
}
