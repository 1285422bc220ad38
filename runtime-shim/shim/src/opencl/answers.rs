//! What a real build answers to the queries that some driver forgets when it reloads a binary.

use std::{collections::HashMap, ffi::CStr};

use bytes::Bytes;
use jitcache_drivers::opencl::{Answer, number};
use jitcache_flow::{Artifact, identity::opencl::Family, process::OnceBox};
use opencl_sys::*;
use prost::Message;

use super::{
    devices::Class,
    driver::{Handle, Kernel, cl},
};

const PART: &str = "answers";

const OF_PROGRAM: [cl_uint; 2] = [CL_PROGRAM_NUM_KERNELS, CL_PROGRAM_KERNEL_NAMES];
const OF_BUILD: [cl_uint; 5] = [
    CL_PROGRAM_BUILD_STATUS,
    CL_PROGRAM_BUILD_OPTIONS,
    CL_PROGRAM_BUILD_LOG,
    CL_PROGRAM_BINARY_TYPE,
    CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE,
];
/// The others depend on the launch's arguments or on the device's present limits.
pub const OF_GROUP: [cl_uint; 2] =
    [CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE];
pub const OF_ARGUMENT: [cl_uint; 5] = [
    CL_KERNEL_ARG_ADDRESS_QUALIFIER,
    CL_KERNEL_ARG_ACCESS_QUALIFIER,
    CL_KERNEL_ARG_TYPE_NAME,
    CL_KERNEL_ARG_TYPE_QUALIFIER,
    CL_KERNEL_ARG_NAME,
];

/// Parameters are unique across OpenCL's queries, so one says which function is meant.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Question {
    #[prost(uint32, tag = "1")]
    parameter: cl_uint,
    #[prost(bytes = "vec", tag = "2")]
    kernel: Vec<u8>,
    #[prost(uint32, tag = "3")]
    argument: cl_uint,
}

#[derive(Clone, PartialEq, Message)]
struct Record {
    #[prost(message, required, tag = "1")]
    question: Question,
    #[prost(sint32, tag = "2")]
    status: cl_int,
    #[prost(bytes = "vec", tag = "3")]
    value: Vec<u8>,
    /// The value is the caller's own options, which may name its own base folder.
    #[prost(bool, tag = "4")]
    echoes_options: bool,
}

#[derive(Message)]
struct Records {
    #[prost(message, repeated, tag = "1")]
    records: Vec<Record>,
}

impl Question {
    pub fn about_program(parameter: cl_uint) -> Self {
        Self { parameter, ..Self::default() }
    }

    /// The first index past a kernel's arguments stands for all that are.
    pub fn about_kernel(kernel: Kernel, argument: cl_uint, parameter: cl_uint) -> Self {
        Self {
            parameter,
            kernel: kernel.info(cl(), CL_KERNEL_FUNCTION_NAME).unwrap_or_default(),
            argument: argument.min(kernel.argument_count(cl())),
        }
    }
}

/// Adds what a really built `program` answers to its artifact.
pub fn attach(artifact: Artifact, program: Handle, class: &Class, options: &CStr) -> Artifact {
    let (mut records, device) = (Vec::new(), class.devices[0]);
    let mut add = |question: Question, answer: Answer| {
        let (status, value) = answer.map_or_else(|status| (status, vec![]), |it| (CL_SUCCESS, it));
        let echoes_options =
            question.parameter == CL_PROGRAM_BUILD_OPTIONS && value == options.to_bytes_with_nul();
        records.push(Record { question, status, value, echoes_options });
    };
    for parameter in OF_PROGRAM {
        add(Question::about_program(parameter), program.info(cl(), parameter));
    }
    for parameter in OF_BUILD {
        add(Question::about_program(parameter), program.build_info(cl(), device, parameter));
    }
    let kind = number(program.build_info(cl(), device, CL_PROGRAM_BINARY_TYPE));
    let has_kernels = kind.is_none_or(|kind| kind == CL_PROGRAM_BINARY_TYPE_EXECUTABLE);
    // Intel's GPU driver finds these in the binary, and version 22.43 crashes if a ZEBIN lacks them.
    let asks_about_arguments = class.target.family != Family::IntelGpu;
    for kernel in has_kernels.then(|| program.kernels(cl()).ok()).flatten().unwrap_or_default() {
        let attributes = Question::about_kernel(kernel, 0, CL_KERNEL_ATTRIBUTES);
        for argument in (0..=kernel.argument_count(cl())).filter(|_| asks_about_arguments) {
            for parameter in OF_ARGUMENT {
                let question = Question { parameter, argument, ..attributes.clone() };
                add(question, kernel.argument_info(cl(), argument, parameter));
            }
        }
        for parameter in OF_GROUP {
            add(
                Question { parameter, ..attributes.clone() },
                kernel.group_info(cl(), device, parameter),
            );
        }
        add(attributes, kernel.info(cl(), CL_KERNEL_ATTRIBUTES));
        kernel.release(cl());
    }
    artifact.with(PART, Records { records }.encode_to_vec())
}

/// A hit's stored answers, decoded when first asked for.
#[derive(Default)]
pub struct Answers {
    encoded: Bytes,
    decoded: OnceBox<HashMap<Question, Record>>,
}

impl Answers {
    pub fn of(artifact: &Artifact) -> Self {
        Self { encoded: artifact.part(PART).cloned().unwrap_or_default(), decoded: OnceBox::new() }
    }

    pub fn get<'a>(
        &'a self,
        question: &Question,
        options: &'a CStr,
    ) -> Option<Result<&'a [u8], cl_int>> {
        let decode = || {
            let records = Records::decode(self.encoded.clone()).unwrap_or_default().records;
            records.into_iter().map(|record| (record.question.clone(), record)).collect()
        };
        Some(match self.decoded.get_or_init(|| Box::new(decode())).get(question)? {
            Record { echoes_options: true, .. } => Ok(options.to_bytes_with_nul()),
            Record { status: CL_SUCCESS, value, .. } => Ok(value),
            Record { status, .. } => Err(*status),
        })
    }
}
