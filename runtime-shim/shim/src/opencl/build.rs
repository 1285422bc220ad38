//! `clBuildProgram`, `clCompileProgram` and `clLinkProgram`: from the application's arguments to a
//! [`Job`], and from its outcome to the program's state.
//!
//! Each public function here is `unsafe` as its OpenCL namesake is.

use std::{
    ffi::{CString, c_char, c_void},
    mem, ptr, slice,
    sync::Arc,
};

use jitcache_drivers::ffi::string;
use jitcache_flow::{Cache, Reason};
use opencl_sys::*;

use super::{
    driver::{Context, Device, Handle, call, cl},
    job::{Action, Header, Job, LinkInput, SOURCE},
    program::{Program, for_linking},
};
use crate::guard::Outermost;

pub type Notify = Option<unsafe extern "C" fn(cl_program, *mut c_void)>;

/// The arguments that the three calls share.
struct Request {
    devices: Vec<Device>,
    options: Option<CString>,
    notify: Notify,
    data: *mut c_void,
}

/// A list, or `None` if its count and its pointer disagree.
unsafe fn list<'a, T>(count: cl_uint, start: *const T) -> Option<&'a [T]> {
    match (count, start.is_null()) {
        (0, true) => Some(&[]),
        // SAFETY: the caller's list.
        (1.., false) => Some(unsafe { slice::from_raw_parts(start, count as usize) }),
        _ => None,
    }
}

impl Request {
    /// `None` if the driver is going to refuse these arguments.
    unsafe fn read(
        count: cl_uint,
        devices: *const cl_device_id,
        options: *const c_char,
        notify: Notify,
        data: *mut c_void,
    ) -> Option<Self> {
        // SAFETY: the application's arguments.
        let (devices, options) =
            unsafe { (list(count, devices)?, string(options).map(Into::into)) };
        let devices = devices.iter().copied().map(Device).collect();
        (notify.is_some() || data.is_null()).then_some(Self { devices, options, notify, data })
    }

    /// `available` are the devices of the program or the context.
    fn job(&self, action: Action, context: Context, available: &[Device]) -> Option<Job> {
        if !self.devices.iter().all(|device| available.contains(device)) {
            return None;
        }
        let is_meant = |device: &&Device| self.devices.is_empty() || self.devices.contains(device);
        Some(Job {
            action,
            context,
            named_devices: self.devices.clone(),
            devices: available.iter().filter(is_meant).copied().collect(),
            options: self.options.clone(),
            code: None,
            constants: Vec::new(),
        })
    }

    /// The build ran on this thread, and the callback is told of it with the application's handle.
    fn finish(&self, program: Handle, status: cl_int) -> cl_int {
        let ran = [CL_BUILD_PROGRAM_FAILURE, CL_COMPILE_PROGRAM_FAILURE, CL_LINK_PROGRAM_FAILURE];
        if let Some(notify) = self.notify.filter(|_| status == CL_SUCCESS || ran.contains(&status))
        {
            // SAFETY: the application's callback, with its own data.
            unsafe { notify(program.0, self.data) };
        }
        status
    }
}

pub unsafe fn build(
    program: cl_program,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    // SAFETY: the application's arguments.
    unsafe {
        let request = Request::read(count, devices, options, notify, data);
        in_place(Handle(program), request, Ok(Action::Build)).unwrap_or_else(|| {
            call!(clBuildProgram(program, count, devices, options, notify, data))
        })
    }
}

#[allow(clippy::too_many_arguments)]
pub unsafe fn compile(
    program: cl_program,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    header_count: cl_uint,
    headers: *const cl_program,
    names: *mut *const c_char,
    notify: Notify,
    data: *mut c_void,
) -> cl_int {
    // SAFETY: the application's arguments.
    unsafe {
        let lists = list(header_count, headers).zip(list(header_count, names.cast_const()));
        let request = lists.and(Request::read(count, devices, options, notify, data));
        let (programs, their_names) = lists.unwrap_or_default();
        let header = |(&program, &name)| {
            let source = Program::find(Handle(program))?.code.clone();
            Some(Header {
                name: string(name)?.into(),
                source: source.filter(|it| it.kind == SOURCE)?.content,
            })
        };
        let action = programs.iter().zip(their_names).map(header).collect::<Option<_>>();
        let action = action.map(Action::Compile).ok_or("a header is not a program with source");
        in_place(Handle(program), request, action).unwrap_or_else(|| {
            call!(clCompileProgram(
                program,
                count,
                devices,
                options,
                header_count,
                headers,
                names,
                notify,
                data
            ))
        })
    }
}

/// Builds or compiles a program through the cache. `None` leaves the call to the driver.
fn in_place(
    handle: Handle,
    request: Option<Request>,
    action: Result<Action, &str>,
) -> Option<cl_int> {
    let (program, request) = (Program::find(handle)?, request?);
    let available = handle.devices(cl()).ok()?;
    let backend = action.as_ref().map_or("opencl/compile", Action::backend);
    let unknown = action.as_ref().err().map(|detail| Reason::UnknownInput.because(detail));
    let (code, constants) = (Some(program.code.clone()?), program.constants());
    // A driver may take a device that the program does not list, and the stand-in must then go.
    let job = request.job(action.unwrap_or(Action::Build), program.context, &available);
    let job = job.map(|job| Job { code, constants, ..job });

    let was_built = {
        let mut state = program.state.lock();
        if state.kernels > 0 && state.outcome.as_ref().is_none_or(|it| it.stand_in().is_none()) {
            return None;
        }
        if state.kernels > 0 || mem::replace(&mut state.is_building, true) {
            return Some(CL_INVALID_OPERATION);
        }
        mem::replace(&mut state.was_built, true)
    };
    let building = Building(&program);

    let depends_on_past =
        was_built && !job.as_ref().is_some_and(|job| starts_afresh(&program, job, &available));
    let bypass = depends_on_past.then(|| Reason::Rebuild.because("the program was built before"));
    let outermost = Outermost::enter();
    if depends_on_past {
        program.build_after_all();
    }
    let earlier = program.state.lock().outcome.take();
    drop(earlier);
    outermost.as_ref()?;
    let unlisted = job
        .is_none()
        .then(|| Reason::UnknownInput.because("a device that the program does not list"));
    if let Some(bypass) = bypass.or(unknown).or(unlisted) {
        Cache::global().bypass(backend, &bypass);
        return None;
    }

    let (_, status, outcome) = job?.serve(Some(handle));
    program.state.lock().outcome = outcome.map(Arc::new);
    drop((outermost, building));
    Some(request.finish(handle, status))
}

/// Whether a driver makes `job` of a program that was built before as it would of a new one.
///
/// Drivers keep the earlier result for other devices, and the earlier constants of an IL. Intel's
/// CPU runtime builds from the earlier object, whatever the new options say, and does not recover
/// from a failure.
fn starts_afresh(program: &Program, job: &Job, available: &[Device]) -> bool {
    job.code.as_ref().is_some_and(|code| code.kind == SOURCE)
        && job.devices == available
        && program.outcome().is_some_and(|earlier| {
            !matches!((&earlier.job.action, &job.action), (Action::Compile(_), Action::Build))
        })
}

/// Ends a program's `is_building`.
struct Building<'a>(&'a Program);

impl Drop for Building<'_> {
    fn drop(&mut self) {
        self.0.state.lock().is_building = false;
    }
}

#[allow(clippy::too_many_arguments)]
pub unsafe fn link(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    options: *const c_char,
    input_count: cl_uint,
    inputs: *const cl_program,
    notify: Notify,
    data: *mut c_void,
    status: *mut cl_int,
) -> cl_program {
    // SAFETY: the application's arguments, with programs in place of programs.
    unsafe {
        let handles = list(input_count, inputs.cast::<Handle>()).unwrap_or_default();
        let request = Request::read(count, devices, options, notify, data);
        let Some((program, result)) = request.and_then(|it| linked(Context(context), &it, handles))
        else {
            let code: Vec<_> = handles.iter().map(|&input| for_linking(input).0).collect();
            let inputs = if code.is_empty() { inputs } else { code.as_ptr() };
            return call!(clLinkProgram(
                context,
                count,
                devices,
                options,
                input_count,
                inputs,
                notify,
                data,
                status
            ));
        };
        status.as_mut().into_iter().for_each(|status| *status = result);
        program.0
    }
}

/// Links through the cache. `None` leaves the call to the driver.
fn linked(context: Context, request: &Request, inputs: &[Handle]) -> Option<(Handle, cl_int)> {
    let outermost = Outermost::enter().filter(|_| !inputs.is_empty())?;
    let inputs = inputs.iter().map(|&input| LinkInput::of(input, context)).collect();
    let job = request.job(Action::Link(inputs), context, &context.devices(cl()).ok()?)?;
    let (program, status, outcome) = job.serve(None);
    let program = program.unwrap_or(Handle(ptr::null_mut()));
    if !program.0.is_null() {
        Program::track(program, context, None).state.lock().outcome = outcome.map(Arc::new);
    }
    drop(outermost);
    Some((program, request.finish(program, status)))
}
