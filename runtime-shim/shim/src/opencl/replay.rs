//! Makes a recipe's calls through our own handlers, as an application's would arrive.

use std::{
    ffi::{CString, OsStr},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
};

use jitcache_flow::recipe::{Input, Recipe, Step};
use opencl_sys::*;

use super::{
    create::{BINARY, IL, SOURCE},
    devices::classes,
    driver::{BELOW, Device, Handle, call, check, list, strings},
    entry::{self, API, ours},
};
use crate::{preload::Library, replay::DeviceFilter};

pub fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let names = [OsStr::from_bytes(&recipe.library), "libOpenCL.so.1".as_ref()].map(Path::new);
    let loader = Library::load(names).ok_or("there is no OpenCL loader (libOpenCL.so.1)")?;
    let table = entry::table_of(&loader);
    let (Some(get_platforms), Some(build)) = (table.clGetPlatformIDs, table.clBuildProgram) else {
        return Err(format!("{} is no OpenCL loader", loader.path().display()));
    };
    // SAFETY: `all` passes an array of the stated length.
    let platforms = all(|room, to, count| unsafe { get_platforms(room, to, count) });
    (API.admits)(build as _);
    BELOW.get().ok_or("the OpenCL loader cannot be used")?;

    let devices = platforms.into_iter().flat_map(|platform| {
        // SAFETY: `all` passes an array of the stated length.
        all(|room, to, count| unsafe {
            call!(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, room, to, count))
        })
    });
    let is_wanted = |device: &Device| {
        let name = device.info(CL_DEVICE_NAME).unwrap_or_default();
        let takes_il = device.info(CL_DEVICE_IL_VERSION).is_ok_and(|versions| versions.len() > 1);
        filter.takes(&String::from_utf8_lossy(&name)) && (takes_il || !needs_il(&recipe.step))
    };
    let devices: Vec<_> = devices.map(Device).filter(is_wanted).collect();
    let classes = classes(&devices).map_err(|bypass| bypass.to_string())?;
    let failures: Vec<_> =
        classes.iter().filter_map(|it| on_device(it.devices[0], &recipe.step).err()).collect();
    if failures.is_empty() { Ok(classes.len()) } else { Err(failures.join("\n")) }
}

fn all(get: impl Fn(cl_uint, *mut cl_device_id, *mut cl_uint) -> cl_int) -> Vec<cl_device_id> {
    let mut count = 0;
    get(0, ptr::null_mut(), &mut count);
    let mut all = vec![ptr::null_mut(); count as usize];
    if count > 0 && get(count, all.as_mut_ptr(), ptr::null_mut()) == CL_SUCCESS {
        all
    } else {
        Vec::new()
    }
}

fn needs_il(step: &Step) -> bool {
    step.inputs.iter().any(|input| input.kind == IL) || step.steps.iter().any(needs_il)
}

fn on_device(device: Device, step: &Step) -> Result<(), String> {
    let mut status = CL_SUCCESS;
    // SAFETY: one live device, and no callback.
    let context = unsafe {
        call!(clCreateContext(ptr::null(), 1, &device.0, None, ptr::null_mut(), &mut status))
    };
    check(status).map_err(|status| format!("clCreateContext failed with {status}"))?;
    let mut session = Session { context, device, programs: Vec::new() };
    session.run(step).map(drop).map_err(|status| {
        let log =
            session.programs.last().map(|&it| Handle(it).build_info(device, CL_PROGRAM_BUILD_LOG));
        let log =
            String::from_utf8_lossy(&log.and_then(Result::ok).unwrap_or_default()).into_owned();
        format!("OpenCL error {status}. {}", log.trim_end_matches('\0').trim())
    })
}

/// A context, and the programs to release with it.
struct Session {
    context: cl_context,
    device: Device,
    programs: Vec<cl_program>,
}

impl Session {
    fn keep(&mut self, make: impl FnOnce(&mut cl_int) -> cl_program) -> Result<cl_program, cl_int> {
        let mut status = CL_SUCCESS;
        let program = make(&mut status);
        self.programs.extend((!program.is_null()).then_some(program));
        check(status).map(|()| program)
    }

    fn create(&mut self, input: &Input) -> Result<cl_program, cl_int> {
        let (context, device, size) = (self.context, self.device.0, input.content.len());
        // An empty source has no length, and is read up to its NUL.
        let mut start = if size == 0 { c"".as_ptr().cast() } else { input.content.as_ptr() };
        // SAFETY: `start` has `size` bytes.
        self.keep(|status| unsafe {
            match input.kind.as_str() {
                IL => ours::clCreateProgramWithIL(context, start.cast(), size, status),
                BINARY => {
                    let each = ptr::null_mut();
                    ours::clCreateProgramWithBinary(
                        context, 1, &device, &size, &mut start, each, status,
                    )
                }
                SOURCE | "header" => {
                    ours::clCreateProgramWithSource(context, 1, &mut start.cast(), &size, status)
                }
                _ => {
                    *status = CL_INVALID_VALUE;
                    ptr::null_mut()
                }
            }
        })
    }

    fn run(&mut self, step: &Step) -> Result<cl_program, cl_int> {
        let text = |bytes: &Vec<u8>| CString::new(bytes.clone()).map_err(|_| CL_INVALID_VALUE);
        let options = step.options.first().map(text).transpose()?;
        let options = options.as_ref().map_or(ptr::null(), |options| options.as_ptr());
        let (context, (count, devices), none) =
            (self.context, list::<Device, _>(&[]), ptr::null_mut());
        if step.action == "link" {
            let inputs = step.steps.iter().map(|it| self.run(it)).collect::<Result<Vec<_>, _>>()?;
            let (many, inputs) = list(&inputs);
            // SAFETY: the lists and the string outlive the call.
            return self.keep(|status| unsafe {
                ours::clLinkProgram(
                    context, count, devices, options, many, inputs, None, none, status,
                )
            });
        }
        let (code, headers) = step.inputs.split_first().ok_or(CL_INVALID_VALUE)?;
        let names = headers.iter().map(|it| text(&it.name)).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let headers = headers.iter().map(|it| self.create(it)).collect::<Result<Vec<_>, _>>()?;
        let (program, (many, headers), names) =
            (self.create(code)?, list(&headers), strings(&names));
        // SAFETY: the lists, the values and the strings outlive the calls.
        unsafe {
            for constant in &step.constants {
                let (size, value) = (constant.value.len(), constant.value.as_ptr().cast());
                check(ours::clSetProgramSpecializationConstant(program, constant.id, size, value))?;
            }
            check(match step.action.as_str() {
                "build" => ours::clBuildProgram(program, count, devices, options, None, none),
                "compile" => ours::clCompileProgram(
                    program, count, devices, options, many, headers, names, None, none,
                ),
                _ => CL_INVALID_VALUE,
            })?;
        }
        Ok(program)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: these references are ours.
        unsafe {
            self.programs.iter().for_each(|&program| _ = ours::clReleaseProgram(program));
            call!(clReleaseContext(self.context));
        }
    }
}
